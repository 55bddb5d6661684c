defaults: [/schema/backend/FaultyTorch@_here_, _self_]
