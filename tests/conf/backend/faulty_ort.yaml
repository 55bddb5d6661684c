defaults: [/schema/backend/FaultyOrt@_here_, _self_]
