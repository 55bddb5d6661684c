# Twelve unlabelled photographs
defaults: [/schema/dataset/sample@_here_, _self_]
