"""What `delegant conform example-ops` holds the ops to."""

import math

from delegant_conformance import Example

EXAMPLES = [
    Example(
        "Atan",
        inputs=[[[0.0, 1.0], [-1.0, math.inf]]],
        outputs=[[[0.0, math.pi / 4], [-math.pi / 4, math.pi / 2]]],
    ),
    Example("Above", inputs=[[3.0, -1.0, 0.5, 2.0]], outputs=[[3.0, 2.0]], options={"threshold": 1.0}),
    Example("MovingAverage", inputs=[[4.0, -8.0]], outputs=[[1.0, -2.0]], options={"decay": 0.75}),
]
