defaults: [/schema/backend/FaultyIree@_here_, _self_]
