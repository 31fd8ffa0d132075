"""Samples in, scores out: how unlikely each sample is, and which of its features make it so.

There are two kinds of detector behind the one interface in `detector.py`. `seasonal/` judges samples that have a time
against a forecast for each series. `density/` judges independent rows by a mixture of Gaussians. Both call a sample an
anomaly when p(x) < ε, and both can be followed by a support vector machine that was trained on labels.
"""
