# IREE, compiled for this processor or for backend.target
defaults: [/schema/backend/iree@_here_, _self_]
