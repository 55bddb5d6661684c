# Apache TVM, compiled for this processor or for backend.target
defaults: [/schema/backend/tvm@_here_, _self_]
