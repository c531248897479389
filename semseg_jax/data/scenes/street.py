"""The layout of a street and the objects in it. Lengths are in metres."""

import numpy as np

from semseg_jax.data.scenes.canvas import (
    BLACK,
    FAR,
    FOCAL,
    WIDTH,
    Canvas,
    Color,
    Dice,
    Material,
    Surface,
    band,
    ellipse,
    phase,
    scaled,
)

_CLASSES = {
    "sky": (70, 130, 180),
    "building": (70, 70, 70),
    "vegetation": (107, 142, 35),
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "marking": (255, 255, 255),
    "pole": (153, 153, 153),
    "sign": (220, 220, 0),
    "light": (250, 170, 30),
    "car": (0, 0, 142),
    "person": (220, 20, 60),
}
NAMES = tuple(_CLASSES)
COLORS = tuple(_CLASSES.values())
SKY, BUILDING, VEGETATION, ROAD, SIDEWALK, MARKING, POLE, SIGN, LIGHT, CAR, PERSON = range(len(NAMES))

# The palettes overlap on purpose, so that colour alone does not give the class away.
WHITE, DARK, GREY = (232, 230, 224), (30, 31, 36), (132, 134, 138)
RED, YELLOW, GREEN, BLUE = (196, 44, 40), (232, 186, 52), (54, 128, 88), (42, 88, 172)
BRICK, SAND, SLATE, LAMP = (166, 92, 70), (206, 186, 152), (78, 84, 96), (255, 200, 116)
FACADES = (
    (BRICK, (134, 78, 64), (190, 128, 92), SAND),
    ((228, 194, 124), (220, 156, 140), (156, 190, 170), (150, 180, 208), WHITE),
    (GREY, (184, 186, 190), SLATE, (116, 146, 166), WHITE),
    (SAND, WHITE, (178, 164, 144), (214, 164, 104)),
)
SEASONS = (
    ((70, 122, 52), (96, 140, 58), (52, 100, 60)),
    ((136, 172, 72), (100, 152, 70), (226, 170, 186)),
    ((208, 134, 46), (176, 78, 44), (200, 174, 62), (122, 128, 54)),
    ((58, 88, 70), (118, 118, 84), (164, 178, 170)),
)
ROADS = (SLATE, (92, 92, 96), (66, 67, 72), GREY, (124, 112, 102))
PAVEMENTS = ((172, 170, 164), GREY, SAND, (168, 124, 106), (108, 108, 114))
GLASS = ((44, 56, 74), (66, 90, 116), (108, 140, 168), (50, 52, 56))
PAINTS = (WHITE, DARK, GREY, SLATE, RED, RED, YELLOW, GREEN, BLUE, BLUE, SAND, (184, 190, 198), (220, 116, 44))
SKIN = ((236, 194, 164), (204, 152, 114), (150, 102, 72), (100, 68, 50))
SIGN_PAINTS = ((RED, WHITE, DARK), (WHITE, BLUE, WHITE), (DARK, YELLOW, DARK), (RED, RED, WHITE))
SIGNALS = ((255, 56, 40), (255, 196, 40), (50, 240, 140))


class Street:
    """Rolls what the objects of one street share, and paints them."""

    def __init__(self, dice: Dice) -> None:
        self.dice = dice
        # The horizon and the vanishing point lie between pixel centres, so no ray runs parallel to a plane.
        self.canvas = Canvas(dice.pick(range(56, 78)), dice.pick(range(62, 130)), dice.between(1.9, 2.6))
        self.canvas.materials.append(Material(SKY, 0, BLACK))
        self.half_width, self.pavement = dice.between(3.4, 5.2), dice.between(2.4, 4.0)
        self.centre = dice.between(-1.5, 1.0)
        self.facades, self.season = dice.pick(FACADES), dice.pick(SEASONS)
        self.sun = dice.pick((-1, 1)) * dice.between(0.25, 1.0)  # shadows fall this far right per metre of height
        self.shadow = dice.between(0.58, 0.88)
        self.leaves = dice.noise(2, 2) + dice.noise(5, 6)
        self.stains = 1 + 0.14 * dice.noise(9, 24) + 0.05 * self.leaves

    def paint(self) -> Canvas:
        dice = self.dice
        self.ground()
        self.skyline()
        for side in (-1, 1):
            self.frontage(side)
            self.kerbside(side)
        self.traffic()
        for _ in range(dice.pick((0, 1, 2, 3, 3, 4))):
            offset = dice.between(-self.half_width - 2, 0) if dice.chance(0.2) else dice.between(0.6, 2.0)
            self.person(*self.spot(dice.pick((-1, 1)), offset, 8, 16))
        return self.canvas

    def kerb(self, side: int, offset: float) -> float:
        """The x that lies `offset` beyond the left (-1) or right (1) edge of the road."""
        return self.centre + side * (self.half_width + offset)

    def spot(self, side: int, offset: float, near: float, far: float) -> tuple[float, float]:
        """An (x, z) at `offset` from the kerb, moved down the street if it would be out of view."""
        x = self.kerb(side, offset)
        room = self.canvas.vanishing if x < 0 else WIDTH - self.canvas.vanishing
        return x, max(near, FOCAL * (abs(x) + 0.6) / room) + self.dice.between(0, far - near)

    def cast_shadow(self, x: float, z: float, half_width: float, length: float, shade: float) -> None:
        patch = self.canvas.level(x, z, half_width, length)
        reach = ellipse(patch.u, patch.v - length / 2, half_width, length / 2)
        patch.darken(reach + 0.4 * self.leaves[patch.window] < 0.9, shade)

    def ground(self) -> None:
        dice, ground = self.dice, self.canvas.level(self.centre, 0, FAR, FAR - 1)
        beyond, tile = np.abs(ground.u) - self.half_width, dice.between(0.7, 1.5)
        ground.fill(ground.v > 0, Material(ROAD, 0, dice.color(ROADS, 4)), self.stains[ground.window])
        ground.darken(band(beyond, -0.22, 0), 0.72)
        pavement = dice.color(PAVEMENTS, 5)
        ground.detail(beyond > 0, pavement, label=SIDEWALK)
        ground.detail(band(beyond, 0, 0.22), dice.color(((196, 194, 188),), 3), label=SIDEWALK)
        joints = (phase(beyond, tile) < 0.1) | (phase(ground.v, tile) < 0.12)
        ground.detail(joints & (beyond > 0.22) & (ground.v < 24), scaled(pavement, 0.87), label=SIDEWALK)
        ground.detail(beyond > self.pavement, dice.color(self.season[:2]), label=VEGETATION)
        ground.darken(beyond > self.pavement, 0.9 + 0.3 * self.leaves[ground.window])
        self.markings(ground)

    def markings(self, ground: Surface) -> None:
        dice, across, along = self.dice, np.abs(ground.u), ground.v
        width = 0.06 + 0.002 * along  # wider with distance, or the line would break up into single pixels
        lines = (across < width) & (phase(along + dice.between(0, 6), dice.between(4, 7)) < dice.pick((0.5, 0.6, 1)))
        if dice.chance(0.5):
            lines |= np.abs(across - (self.half_width - 0.55)) < width
        if dice.chance(0.3):
            start = dice.between(7, 14)
            lines &= ~band(along, start - 0.8, start + 3.6)
            lines |= band(along, start, start + 2.8) & (phase(ground.u, 1.0) < 0.5) & (across < self.half_width - 0.4)
        ground.detail(lines & (along < 60), dice.color((WHITE, WHITE, (204, 204, 200), YELLOW), 4), label=MARKING)

    def skyline(self) -> None:
        dice = self.dice
        for x in (-15, 0, 15):
            block = self.canvas.front(x + dice.between(-4, 4), dice.between(110, 150), 9, dice.between(9, 36))
            block.fill(block.v > 0, self.canvas.new_object(BUILDING, dice.color(self.facades)), 0.85)
            block.detail((phase(block.u, 3) < 0.5) & (phase(block.v, 3.5) < 0.5), SLATE, scaled(LAMP, 0.35))
        woods = self.canvas.front(0, 105, 100, 13)
        leaves = self.leaves[woods.window]
        crest = 7 + 40 * (self.stains[:1, woods.window[1]] - 1) + 2 * leaves
        woods.fill(woods.v < crest, Material(VEGETATION, 0, dice.color(self.season)), 0.75 + 0.4 * leaves)

    def frontage(self, side: int) -> None:
        dice, z = self.dice, self.dice.between(7, 11)
        built, tallest = dice.pick((0.35, 0.85, 1, 1)), dice.pick((2, 3, 4, 5))
        while z < 70:
            length = dice.between(6, 11) + 0.22 * z
            if dice.chance(built):
                self.building(side, z, length, dice.pick(range(max(tallest - 2, 2), tallest + 1)))
            else:
                self.tree(self.kerb(side, self.pavement + dice.between(1, 4)), z + length / 2, dice.between(2.4, 3.8))
            z += length

    def building(self, side: int, z: float, length: float, floors: int) -> None:
        dice, x = self.dice, self.kerb(side, self.pavement)
        material = self.canvas.new_object(BUILDING, dice.color(self.facades if dice.chance(0.8) else FACADES[1]))
        storey, shaded = dice.between(2.7, 3.3), side * self.sun < 0
        top = floors * storey + 0.6
        self.facade(self.canvas.side(x, z, length, top), material, storey, top, self.shadow + 0.1 if shaded else 1.05)
        self.facade(self.canvas.front(x + side * 5, z, 5, top), material, storey, top, 0.86)
        if shaded:
            reach = 0.6 * abs(self.sun) * top
            patch = self.canvas.level(x, z, reach, length)
            patch.darken(np.abs(patch.u) < reach, self.shadow)

    def facade(self, wall: Surface, material: Material, storey: float, top: float, light: float) -> None:
        wall.visible &= band(wall.v, 0, top)
        if not wall.visible.any():
            return
        dice, v = self.dice, wall.v
        wall.fill(wall.visible, material, light * self.stains[wall.window])
        bay, wide, tall = dice.between(1.9, 3.0), dice.pick((0.2, 0.24, 0.3, 0.42)), dice.between(0.2, 0.3)
        across, up = np.abs(phase(wall.u, bay) - 0.5), np.abs(phase(v, storey) - 0.55)
        trim = dice.pick((WHITE, scaled(material.color, 0.72), scaled(material.color, 1.15)))
        wall.detail(((across < wide + 0.06) & (up < tall + 0.05)) | (v > top - 0.45), trim)
        panes, glass = (across < wide) & (up < tall), dice.color(GLASS)
        wall.detail(panes, glass)
        rooms = np.floor(wall.u / bay) * dice.between(0.2, 0.8) + np.floor(v / storey) * dice.between(0.2, 0.8)
        wall.detail(panes & (phase(rooms + dice.sample(), 1) < 0.4), scaled(glass, 1.3), scaled(LAMP, 0.75))
        wall.detail(v < 0.5, scaled(material.color, 0.66))
        wall.detail(band(wall.u, 1.2 * bay, 1.8 * bay) & (v < 0.8 * storey), scaled(dice.color(PAINTS), 0.55))
        if dice.chance(0.4):
            wall.detail(band(v, 0.82 * storey, 1.04 * storey) & (np.abs(wall.u) > 0.5), dice.color(PAINTS))

    def kerbside(self, side: int) -> None:
        dice = self.dice
        if dice.chance(0.55):
            first, gap = dice.between(14, 24), dice.between(9, 16)
            for index in range(dice.pick((1, 2, 3))):
                self.tree(self.kerb(side, 1.0), first + index * gap, dice.between(1.5, 2.3))
        if dice.chance(0.65):
            x, z = self.spot(side, 0.35, 11, 22)
            self.street_lamp(x, z, side)
            self.street_lamp(x, z + dice.between(12, 18), side)
        if dice.chance(0.25):
            self.sign(*self.spot(side, 0.35, 9, 14))
        if dice.chance(0.22):
            self.traffic_light(*self.spot(side, 0.35, 9, 15))

    def tree(self, x: float, z: float, radius: float) -> None:
        dice, tall = self.dice, radius * self.dice.between(0.9, 1.4)
        middle = dice.between(1.9, 2.6) + tall
        self.cast_shadow(x + 2 * self.sun, z - radius, radius, 2 * radius, self.shadow)
        tree = self.canvas.front(x, z, 1.3 * radius, middle + 1.3 * tall)
        leaves, rise = self.leaves[tree.window], tree.v - middle
        crown = ellipse(tree.u, rise, radius, tall) + 0.7 * leaves < 1
        trunk = (np.abs(tree.u) < 0.07 + 0.06 * radius) & (rise < 0)
        light = 0.92 + 0.55 * leaves + rise * (0.22 / tall) - tree.u * (0.2 * self.sun / radius)
        tree.fill(crown | trunk, Material(VEGETATION, 0, dice.color(self.season)), light)
        tree.detail(~crown, (104, 84, 66))

    def pole(self, x: float, z: float, top: float, arm: float = 0) -> None:
        radius = min(max(0.09, z / FOCAL), 2 * z / FOCAL)  # two to four pixels wide at any distance
        pole = self.canvas.front(x, z, abs(arm) + radius, top)
        outline = (np.abs(pole.u) < radius) | ((pole.u * arm > 0) & (pole.v > top - 2 * z / FOCAL))
        paint = self.dice.color((GREY, SLATE, DARK, (176, 180, 184), (48, 76, 62)), 4)
        pole.fill(outline, self.canvas.new_object(POLE, paint), 1 - np.sign(pole.u) * (0.2 * self.sun))
        if arm:
            pole.detail(np.abs(pole.u) > 0.55 * abs(arm), WHITE, LAMP)

    def street_lamp(self, x: float, z: float, side: int) -> None:
        top = self.dice.between(5, 5.6)
        self.pole(x, z, top, -1.2 * side)
        pool, halo = self.canvas.level(x - side, z - 4, 3.5, 8), self.canvas.front(x - side, z, 1, top + 1, top - 1)
        for surface, middle, half_width, half_length in ((pool, 4, 3.5, 4), (halo, top, 1, 1)):
            falloff = np.maximum(1 - ellipse(surface.u, surface.v - middle, half_width, half_length), 0)
            self.canvas.lamplight[surface.window] += falloff * falloff * surface.visible

    def sign(self, x: float, z: float) -> None:
        dice, height, radius = self.dice, self.dice.between(2.5, 3.2), self.dice.between(0.48, 0.62)
        self.pole(x, z + 0.1, height)
        sign = self.canvas.front(x, z, radius, height + radius, height - radius)
        across, up = np.abs(sign.u) / radius, (sign.v - height) / radius
        disc, triangle = np.sqrt(across * across + up * up), np.maximum(2.4 * across + 1.2 * up + 0.1, -1.3 * up - 0.1)
        shapes = (disc, disc, triangle, across + np.abs(up), np.maximum(across, np.abs(up)) * 1.1)
        reach = dice.pick(shapes)  # 0 at the centre, 1 on the outline
        rim, face, symbol = dice.pick(SIGN_PAINTS)
        sign.fill(reach < 1, self.canvas.new_object(SIGN, rim), 1.1)
        sign.detail(reach < 0.74, face, scaled(face, 0.2))
        wide, tall = dice.pick(((0.5, 0.15), (0.14, 0.45)))
        sign.detail((across < wide) & (np.abs(up) < tall) & (reach < 0.6), symbol)

    def traffic_light(self, x: float, z: float) -> None:
        dice, height = self.dice, self.dice.between(2.9, 3.7)
        self.pole(x, z + 0.1, height)
        box = self.canvas.front(x, z, 0.34, height + 0.8, height - 0.8)
        housing = self.canvas.new_object(LIGHT, dice.color((DARK, DARK, (44, 62, 52), (190, 150, 40)), 4))
        box.fill(np.abs(box.u) + np.abs(box.v - height) < 1.06, housing)
        lit = dice.pick(SIGNALS)
        for index, signal in enumerate(SIGNALS):
            lens = ellipse(box.u, box.v - (height + 0.48 * (1 - index)), 0.21, 0.21) < 1
            box.detail(lens, signal if signal == lit else scaled(signal, 0.28), signal if signal == lit else BLACK)

    def traffic(self) -> None:
        dice = self.dice
        for side in (-1, 1):
            z = dice.between(8, 22)
            for _ in range(dice.pick((0, 1, 1, 2, 2))):
                self.car(self.kerb(side, -dice.between(1.1, self.half_width - 1.2)), z, oncoming=side < 0)
                z += dice.between(7, 18)

    def car(self, x: float, z: float, oncoming: bool) -> None:
        dice, canvas = self.dice, self.canvas
        paint, glass = canvas.new_object(CAR, dice.color(PAINTS)), dice.color(GLASS)
        top, length = dice.pick((1.4, 1.45, 1.55, 1.8)), dice.between(3.6, 4.4)
        self.cast_shadow(x + 0.2 * self.sun, z - 0.9, 1.3, length + 1.4, 0.5)
        roof = canvas.level(x, z, 0.76, 0.62 * length, top)
        roof.fill(np.abs(roof.u) < 0.76, paint, 1.2)
        if abs(x) > 0.8:
            flank = canvas.side(x - 0.76 if x > 0 else x + 0.76, z, length, top)
            u, v = flank.u / length, flank.v
            wheels = ellipse(np.abs(u - 0.5) - 0.3, v - 0.33, 0.38 / length, 0.33)
            cabin = np.minimum(top - v, (0.8 - u) * 3 + 0.9 - v)
            flank.fill(((v > 0.22) & ((cabin > 0) | (v < 0.88))) | (wheels < 1), paint, 0.62 + 0.25 * v)
            flank.detail((cabin > 0.1) & (v > 0.92) & (np.abs(np.abs(u - 0.38) - 0.17) < 0.15), glass)
            flank.detail(wheels < 1, DARK)
            flank.detail(wheels < 0.3, GREY)
        self.car_end(canvas.front(x, z, 0.92, top), paint, glass, top, oncoming)

    def car_end(self, end: Surface, paint: Material, glass: Color, top: float, oncoming: bool) -> None:
        across, v = np.abs(end.u), end.v
        inside = np.minimum(0.92 - 0.2 * np.maximum(v - 0.8, 0) / (top - 0.8), 0.78 + 0.4 * v) - across
        end.fill((inside > 0) & ((v > 0.2) | (across > 0.52)), paint, 0.72 + 0.3 * v)
        end.detail(band(v, 0.96, top - 0.1) & (inside > 0.12), glass)
        end.detail(v < 0.42, scaled(paint.color, 0.55))
        end.detail((v < 0.27) | (band(v, 0.56, 0.76) & (across < 0.4) & oncoming), DARK)
        end.detail(band(v, 0.38, 0.52) & (across < 0.24), WHITE)
        lamp = (255, 246, 214) if oncoming else (226, 30, 24)
        end.detail(band(v, 0.62, 0.82) & band(across, 0.5, 0.84), lamp, lamp)

    def person(self, x: float, z: float) -> None:
        dice, height = self.dice, self.dice.between(1.65, 2.05)
        self.cast_shadow(x + 0.4 * self.sun, z - 0.35, 0.6, 0.7, self.shadow - 0.1)
        figure = self.canvas.front(x, z, 0.25 * height, height)
        u, v, build = figure.u / height, figure.v / height, dice.between(0.095, 0.125)
        across, head = np.abs(u), ellipse(u, v - 0.915, 0.068, 0.085) < 1
        torso = band(v, dice.pick((0.46, 0.46, 0.34)), 0.84) & (across < np.minimum(build, 1.6 * (0.88 - v)))
        arms = band(v, 0.44, 0.8) & (np.abs(across - build - dice.between(0.05, 0.16) * (0.8 - v)) < 0.028)
        legs = (v < 0.5) & (np.abs(across - 0.045 - dice.between(0.02, 0.18) * (0.5 - v)) < 0.028 + 0.05 * v)
        trousers = self.canvas.new_object(PERSON, dice.color((DARK, SLATE, (50, 70, 116), SAND, BRICK)))
        figure.fill(head | torso | arms | legs, trousers, 1 - 1.6 * self.sun * u)
        figure.detail(head | arms, dice.color(SKIN, 3))
        figure.detail(torso | (arms & (v > dice.pick((0.5, 0.66)))), dice.color(PAINTS))
        hair = dice.pick((DARK, DARK, (92, 60, 38), (196, 164, 96), GREY))
        figure.detail(v > dice.pick((0.945, 0.945, 0.87)), hair)
        figure.detail(v < 0.045, DARK)
