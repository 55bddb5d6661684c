defaults: [/schema/backend/FaultyTvm@_here_, _self_]
