import pytest

from semseg_jax.data import class_lists
from semseg_jax.errors import UserError

COLORED = [("sky", ("#0080ff",)), ("traffic light", ("#ff0000",))]
NUMBERED = [("sky", (0,)), ("traffic light", (7,))]


def read(tmp_path, content):
    (tmp_path / "classes.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    return class_lists.read(str(tmp_path / "classes.txt"))


@pytest.mark.parametrize(
    "content",
    [
        "sky\ntraffic light\nStraße\n",
        '\ufeff# mine\r\nsky \r\n\r\n"traffic light"\r\nStraße',
        "sky, traffic light, Straße",
        "sky;traffic light;Straße;\n".encode("utf-16"),
        "__ignore__\nsky,\ntraffic light,\nStraße,\n",
    ],
)
def test_names_alone(tmp_path, content):
    assert read(tmp_path, content) == [("sky", ()), ("traffic light", ()), ("Straße", ())]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("sky=0\ntraffic light = 7", NUMBERED),
        ("0 sky\n7 traffic light", NUMBERED),
        ("0: sky\n7: traffic light", NUMBERED),
        ("names:\n  0: sky\n  7: traffic light", NUMBERED),
        ("#0080ff sky\n# mine\n#ff0000 traffic light", COLORED),
        ("sky\t0\ntraffic light\t7", NUMBERED),
        ('"id";"name"\r\n"0";"sky"\r\n"7";"traffic light"', NUMBERED),
        ("name,r,g,b\nsky, 0, 128, 255\ntraffic light,255,0,0", COLORED),
        ("0 128 255\tsky\n255 0 0\t\ttraffic light", COLORED),
        ("# label:color_rgb:parts:actions\nsky:0,128,255::\ntraffic light:255,0,0::", COLORED),
        ("sep=;\nB;Name;G;R;Remarks\n255.0;sky;128;0;big, blue\n0;traffic light;0;255;", COLORED),
        ('Class,Color\nsky,"(0, 128, 255)"\ntraffic light,#ff0000', COLORED),
        ("id,name\n0,3 wheeler\n1,25", [("3 wheeler", (0,)), ("25", (1,))]),
        ("sky #0080FF\ntraffic light,#ff0000", COLORED),
        ("sky=(0, 128, 255)\ntraffic light=(255,0,0)", COLORED),
        ("sky=(0, 128, 255), traffic light=#ff0000", COLORED),
        ("id,name,r,g,b\n0,a,0,0,0\n1,b,1,2,3", [("a", (0, "#000000")), ("b", (1, "#010203"))]),
        ("class 1\nclass 2", [("class 1", ()), ("class 2", ())]),
        ("class 1,0,0,0\nclass 2,7", [("class 1", ("#000000",)), ("class 2", (7,))]),
        ("class 1=0\nclass 2=7", [("class 1", (0,)), ("class 2", (7,))]),
        ("background\n3 wheeler\n10", [("background", ()), ("3 wheeler", ()), ("10", ())]),
        ("a=0|#000000\nb=1|128|Cat", [("a", (0, "#000000")), ("b", (1, 128, "cat"))]),
        ('"wall, brick",0\nroad,1', [("wall, brick", (0,)), ("road", (1,))]),
    ],
)
def test_names_with_values_or_colours(tmp_path, content, expected):
    assert read(tmp_path, content) == expected


def test_names_on_the_command_line():
    assert class_lists.names('sky, "wall, brick",road') == ("sky", "wall, brick", "road")
    for setting in ("('sky', 'road')", '["sky","road"]', "(sky, road)", "sky,road,", "sky=0,road=3"):
        assert class_lists.names(setting) == ("sky", "road")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Class Names\nsky\nroad", "heading"),
        ("1. sky\n2. road", "numbered"),
        ("1) sky\n2) road", "numbered"),
        ("sky,blue\nroad,grey", "several columns"),
        ('{"sky": 0}', "JSON"),
        ("sky\nSky", "more than once"),
        ("sky=1\nroad=1", "value 1 more than once"),
        ("sky,0,0,300\nroad,1,2,3", "neither a mask value nor a colour"),
        ("sky,0,0,255,255\nroad,1,2,3,255", "neither a mask value nor a colour"),
        ("name,r,g,b\nsky,255,,0\nroad,1,2,3", "the line `sky,255,,0`"),
        ("id,name\nn/a,sky\n1,road", "the line `n/a,sky`"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)
