# Searches repairs of int8 or xint8 (quant.scheme) for one within the budget
defaults: [/schema/quant/auto@_here_, _self_]
