import numpy as np
import pytest

from goalrl.spaces import Box, Dict, Discrete, Image
from goalrl.spaces.frames import frame_layout, frame_layouts

STACK = np.random.default_rng(0).integers(256, size=(5, 2, 18, 25, 3), dtype=np.uint8)
"""Five stacks of two colour frames."""
JOINED = np.concatenate([STACK[:, 0], STACK[:, 1]], axis=-1)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (STACK, JOINED),
        (STACK.transpose(0, 1, 4, 2, 3), JOINED),
        (JOINED, JOINED),
        (JOINED.transpose(0, 3, 1, 2), JOINED),
        (JOINED[..., 0], JOINED[..., :1]),
        (JOINED[..., :3].transpose(0, 3, 1, 2) / 255, JOINED[..., :3] / 255),
        (JOINED[..., :1].astype(np.uint16) * 200, JOINED[..., :1].astype(np.uint16) * 200),
    ],
)
def test_every_layout_becomes_channels_last_and_shrinks(frames, expected):
    layout = frame_layout(Box(0, frames.max(), frames.shape[1:], frames.dtype))
    np.testing.assert_array_equal(layout.arrange(frames), expected)
    for factor in 1, 2, 12:
        height, width, channels = layout.small_shape(factor)
        squares = expected[:, : height * factor, : width * factor].reshape(5, height, factor, width, factor, channels)
        np.testing.assert_allclose(layout.shrink(frames, factor), squares.sum(axis=(2, 4)), rtol=1e-5)


def test_tables_of_numbers_are_no_frames():
    uneven = np.arange(1.0, 21.0, dtype=np.float32) + np.zeros((20, 1), np.float32)
    space = Dict(
        tiny=Image((3, 3)),
        depth=Box(0, np.inf, (24, 32)),
        history=Box(-np.inf, np.inf, (16, 25)),
        objects=Box(-1, 1, (5, 30)),
        joints=Box(-uneven, uneven),
        flat=Box(0, 1, (1024,)),
        gear=Discrete(3),
    )
    assert set(frame_layouts(space)) == {"tiny", "depth"}
