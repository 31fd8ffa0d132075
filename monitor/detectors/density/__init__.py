"""The detector for samples that are judged one by one, such as table rows and sessions.

It estimates the density p(x) of normal samples as a mixture of Gaussians, and flags a sample with p(x) < ε.
`scaling` turns features into z-scores, `mixture` gives their density, and `calibration` turns a density into a score.
`fitting` makes those three from a history: `trimming` leaves out the rows that are not normal, `selection` chooses the
size of the model, `kmeans` finds its groups, and `gaussians` estimates it. `keys` first takes each key's own level off
its rows, `training` joins those steps with the SVM, and `detector` is what the engine calls.
"""
