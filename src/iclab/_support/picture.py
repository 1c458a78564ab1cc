"""Define the figure that plot functions return. Importing this loads Matplotlib."""

import io

from matplotlib.figure import Figure


class Picture(Figure):
    """A notebook shows this figure even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()
