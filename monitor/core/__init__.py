"""The types that pass between the stages, and the small tools that all of them share: time, arrays, masking, errors
and limits. Nothing here imports from any other package.
"""
