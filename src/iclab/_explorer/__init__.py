"""This package serves a local page for exploring the theory (docs/explorer.md).

It uses only the public interface of iclab. The page, in the folder `static`, sends its
`address` to the `server`, which reads that as a `view` and returns an `answer`.

Every number on a curve comes from a formula alone. That keeps the sliders quick, and it
makes the page's simulated points independent evidence. Only the numbers at the chosen
point are settled by simulation where the formula is rough, as in `iclab.theory`.
"""
