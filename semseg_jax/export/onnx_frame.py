"""The ONNX nodes on either side of the network, which resize an image to its working size and the result back."""

import onnx
import onnx.inliner
import onnx.parser

OPSET = 21

# Brings the first axis of x to `length`, as `resize_image` does. Each new cell is the mean over a window: as wide as
# itself to shrink, which is OpenCV's INTER_AREA, and one old cell wide to enlarge, which is its INTER_LINEAR.
# ONNX's Resize has nothing like the first.
_RESAMPLE = """
resample (x, length) => (y) {
    zero = Constant <value_float = 0.0> ()
    one = Constant <value_float = 1.0> ()
    half = Constant <value_float = 0.5> ()
    second_axis = Constant <value_ints = [1]> ()

    old_length = Shape <end = 1> (x)
    old = Cast <to = 1> (old_length)
    new = Cast <to = 1> (length)
    step = Div (old, new)
    window = Max (step, one)
    count = Squeeze (new)
    cells = Range (half, count, one)
    centres = Mul (cells, step)
    reach = Mul (window, half)
    free_starts = Sub (centres, reach)
    room = Sub (old, window)
    last_start = Squeeze (room)
    clipped_starts = Clip (free_starts, zero, last_start)
    starts = Unsqueeze (clipped_starts, second_axis)
    ends = Add (starts, window)

    most = Add (window, one)
    tap_count = Squeeze (most)
    offsets = Range (zero, tap_count, one)
    first_taps = Floor (starts)
    taps = Add (first_taps, offsets)
    tap_ends = Add (taps, one)
    lower = Max (taps, starts)
    upper = Min (tap_ends, ends)
    gap = Sub (upper, lower)
    overlap = Relu (gap)
    shares = Div (overlap, window)
    weights = Unsqueeze (shares, second_axis)

    last = Sub (old, one)
    inside = Min (taps, last)
    indices = Cast <to = 7> (inside)
    rows = Flatten (x)
    gathered = Gather (rows, indices)
    means = MatMul (weights, gathered)
    rest = Shape <start = 1> (x)
    shape = Concat <axis = 0> (length, rest)
    y = Reshape (means, shape)
}
"""

# `working_size`, in the same float64 steps, so that a half is rounded the same way.
_SCALED_SIZE = """
    sides = Cast <to = 11> (image_size)
    longest = ReduceMax (sides)
    long_side = Cast <to = 11> (side)
    scale = Div (long_side, longest)
    scaled = Mul (sides, scale)
    rounded = Round (scaled)
    whole = Cast <to = 7> (rounded)
    least = Constant <value_int = 1> ()
    working_size = Max (whole, least)
"""

# ONNX has no assertion. But an index out of range is an error, in which the runtime quotes the name of the node.
_OWN_SIZE = """
    longest = ReduceMax <keepdims = 0> (image_size)
    too_large = Greater (longest, side)
    row = Cast <to = 7> (too_large)
    only_row = Flatten <axis = 0> (image_size)
    ["This file takes photos of at most {side} pixels a side. Export the model again with a larger --size."]
    working_size = Gather (only_row, row)
"""

# The way back goes one class at a time: on a photo of 12 megapixels each would take 48 MB.
_FRAME = """
<ir_version: 10, opset_import: ["": {opset}, "local": 1]>
semseg_jax (uint8[height, width, 3] image) => (uint8[height, width] labels, float[height, width] confidence) {{
    side = Constant <value_int = {side}> ()
    origin = Constant <value_ints = [0, 0]> ()
    no_margin = Constant <value_ints = [0]> ()
    plane_axes = Constant <value_ints = [1, 2]> ()
    image_size = Shape <end = 2> (image)
    {working_size}
    working_height, working_width = Split <num_outputs = 2> (working_size)
    pixels = Cast <to = 1> (image)
    shorter = local.resample (pixels, working_height)
    columns = Transpose <perm = [1, 0, 2]> (shorter)
    narrower = local.resample (columns, working_width)
    upright = Transpose <perm = [1, 0, 2]> (narrower)
    working = Round (upright)
    margins = Sub (side, working_size)
    pads = Concat <axis = 0> (origin, no_margin, margins, no_margin)
    square = Pad (working, pads)
    size = Cast <to = 6> (working_size)

    probabilities = Network (square, size)

    planes = Slice (probabilities, origin, working_size, plane_axes)
    image_height, image_width = Split <num_outputs = 2> (image_size)
    classes = Constant <value = uint8[{count}] {{{indices}}}> ()
    no_labels = ConstantOfShape <value = uint8[1] {{0}}> (image_size)
    no_confidence = ConstantOfShape <value = float[1] {{-1}}> (image_size)
    labels, confidence = Scan (no_labels, no_confidence, planes, classes) <
        num_scan_inputs = 2,
        body = best_class (uint8[?, ?] leader, float[?, ?] best, float[?, ?] plane, uint8 index)
            => (uint8[?, ?] next_leader, float[?, ?] next_best) {{
            plane_columns = Transpose (plane)
            wider = local.resample (plane_columns, image_width)
            plane_rows = Transpose (wider)
            enlarged = local.resample (plane_rows, image_height)
            wins = Greater (enlarged, best)
            next_leader = Where (wins, index, leader)
            next_best = Max (enlarged, best)
        }}
    >
}}
<domain: "local", opset_import: ["": {opset}]>
"""


def frame(network: onnx.GraphProto, side: int, long_side: int, classes: int) -> None:
    """Changes the graph of `Canvases.portable` into one from `image` to `labels` and `confidence`.

    In place, so that the weights are not copied.
    """
    indices = ", ".join(map(str, range(classes)))
    working_size = _SCALED_SIZE if long_side else _OWN_SIZE.format(side=side)
    text = _FRAME.format(opset=OPSET, side=side, working_size=working_size, count=classes, indices=indices) + _RESAMPLE
    outer = onnx.inliner.inline_local_functions(onnx.parser.parse_model(text)).graph
    place = [node.op_type for node in outer.node].index("Network")
    for node in reversed(outer.node[:place]):
        network.node.insert(0, node)
    network.node.extend(outer.node[place + 1 :])
    network.value_info.extend([*network.input, *network.output])
    del network.input[:], network.output[:]
    network.input.extend(outer.input)
    network.output.extend(outer.output)
