# Another name for iree, the compiler under SHARK
defaults: [/schema/backend/iree@_here_, _self_]
