"""The Textual application of `weigh`. Its state is a `WeighingSession` of `api.weighing`."""

import os

# Textual reads its frame rate on import. At the default of 60, a redraw waits up to 17 ms.
os.environ.setdefault("TEXTUAL_FPS", "240")
