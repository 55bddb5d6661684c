defaults: [/schema/backend/FaultyOpenVino@_here_, _self_]
