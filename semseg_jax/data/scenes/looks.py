"""Lighting and camera: turns a painted street into a picture by day or at dusk."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semseg_jax.data.scenes.canvas import FAR, ROWS, SIZE, Canvas, Color, Dice, Field
from semseg_jax.data.scenes.street import LAMP, Street
from semseg_jax.errors import choose


class Scene(NamedTuple):
    image: NDArray[np.uint8]  # [H, W, 3], RGB
    label: NDArray[np.uint8]  # [H, W], indices into NAMES
    instances: NDArray[np.uint8]  # [H, W], 0 for stuff; an object that is wholly hidden leaves its id unused


class Sky(NamedTuple):
    zenith: Color
    horizon: Color
    cloud: Color


class Look(NamedTuple):
    skies: tuple[Sky, ...]
    ambient: tuple[Color, ...]  # the colours that a white surface can take
    visibility: tuple[float, float]  # range of the distance at which haze takes half of the colour
    lamps: float
    noise: float  # peak to peak, in grey levels


LOOKS: Mapping[str, Look] = {
    "day": Look(
        skies=(
            Sky((66, 128, 214), (186, 214, 238), (250, 250, 252)),
            Sky((104, 164, 226), (214, 228, 238), (252, 250, 246)),
            Sky((112, 156, 204), (240, 224, 198), (254, 242, 226)),
            Sky((156, 166, 182), (214, 218, 222), (228, 230, 234)),
        ),
        ambient=((262, 260, 256), (276, 260, 232), (240, 252, 270)),
        visibility=(130, 420),
        lamps=0,
        noise=4,
    ),
    "dusk": Look(
        skies=(
            Sky((40, 46, 104), (216, 128, 92), (168, 98, 116)),
            Sky((52, 42, 98), (184, 108, 132), (96, 68, 108)),
            Sky((26, 42, 92), (112, 118, 160), (62, 68, 106)),
        ),
        ambient=((112, 108, 152), (132, 106, 140), (98, 112, 156)),
        visibility=(130, 280),
        lamps=1,
        noise=18,
    ),
}


def draw(seed: int, look: str = "day") -> Scene:
    """Draw the scene with this seed. Its label and instances are the same in every look."""
    lighting, dice = choose("look", look, LOOKS), Dice(seed)
    canvas = Street(dice).paint()  # before the look rolls anything, so that it cannot change the layout
    label = np.array([material.label for material in canvas.materials], np.uint8)
    instances = np.array([material.instance for material in canvas.materials], np.uint8)
    return Scene(_photograph(canvas, lighting, dice), label.take(canvas.material), instances.take(canvas.material))


def _photograph(canvas: Canvas, look: Look, dice: Dice) -> NDArray[np.uint8]:
    sky, ambient = dice.pick(look.skies), dice.color(look.ambient, 6)
    altitude = np.clip(1 - ROWS / canvas.horizon, 0, 1)
    clouds, is_sky = _clouds(altitude, dice), canvas.depth == FAR
    haze = np.where(is_sky, 1, canvas.depth / (canvas.depth + dice.between(*look.visibility)))
    clouds *= is_sky
    lit, clear = canvas.shade * (1 - haze), haze - clouds
    colors = np.array([material.color for material in canvas.materials]).T / 255
    glows = np.array([material.glow for material in canvas.materials]).T * look.lamps
    image = np.empty((*SIZE, 3), np.uint8)
    for channel in range(3):  # a plane at a time stays in the CPU cache
        air = sky.horizon[channel] + (sky.zenith[channel] - sky.horizon[channel]) * np.sqrt(altitude)
        color = colors[channel].take(canvas.material)
        plane = color * lit * ambient[channel] + air * clear + sky.cloud[channel] * clouds
        if look.lamps:
            plane += glows[channel].take(canvas.material) + canvas.lamplight * (0.25 + 0.5 * color) * LAMP[channel]
        image[..., channel] = np.clip(_soften(plane) + (dice.sample(SIZE) - 0.5) * look.noise, 0, 255)
    return image


def _clouds(altitude: Field, dice: Dice) -> Field:
    """Cloud cover from 0 to 1, thinning towards the horizon."""
    density = dice.noise(14, 40) + 0.5 * dice.noise(6, 14) + 0.2 * dice.noise(3, 5)
    return np.clip(3 * (density + dice.between(-0.25, 0.25)), 0, 0.9) * np.minimum(2.5 * altitude, 1)


def _soften(plane: Field) -> Field:
    """A slight lens blur, so that edges are mixed pixels as they are in a photograph."""
    plane[1:-1] = 0.78 * plane[1:-1] + 0.11 * (plane[:-2] + plane[2:])
    plane[:, 1:-1] = 0.78 * plane[:, 1:-1] + 0.11 * (plane[:, :-2] + plane[:, 2:])
    return plane
