# Seeded noise, for timing alone
defaults: [/schema/dataset/synthetic@_here_, _self_]
