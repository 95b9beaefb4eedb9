"""A synthetic shop: each shopper favours a few ranges of products."""

import numpy as np
import pyarrow as pa

from gcvqae.data.log import Log
from gcvqae.data.reading.events import read

_RANGES = {
    "coffee": "kettle, grinder, cafetiere, espresso cup, milk jug, filter papers, bean tin, tamper",
    "baking": "whisk, loaf tin, rolling pin, mixing bowl, sieve, cooling rack, pastry brush, scales",
    "garden": "trowel, watering can, secateurs, seed tray, plant pot, twine, kneeler, hose",
    "camping": "tent, sleeping bag, lantern, stove, flask, rucksack, hammock, head torch",
    "cycling": "helmet, pump, pannier, bike lock, bell, saddle, mudguard, bottle cage",
    "drawing": "sketchbook, pencil set, easel, ink pen, palette, charcoal, eraser, brush roll",
    "lounge": "rug, cushion, floor lamp, throw, vase, candle, bookend, mirror",
    "dog": "collar, lead, dog bed, chew toy, dog bowl, harness, ball thrower, dog coat",
    "yoga": "yoga mat, block, strap, bolster, leggings, foam roller, eye pillow, mat bag",
    "desk": "keyboard, mouse, desk lamp, monitor stand, notebook, stapler, cable tidy, pen pot",
}
_STYLES = ("", "budget ", "classic ", "deluxe ")


def sample_shop(shoppers: int = 1500, seed: int = 0) -> Log:
    """A seeded, synthetic log of purchases, with readable item names."""
    random = np.random.default_rng(seed)
    products = [(place, name) for place, names in enumerate(_RANGES.values()) for name in names.split(", ")]
    catalogue = [(place, style, f"{label}{name}") for place, name in products for style, label in enumerate(_STYLES)]
    ranges, styles, names = map(np.array, zip(*catalogue, strict=True))
    appeal = random.lognormal(0, 0.8, len(names))
    users, items = [], []
    for shopper in range(1, shoppers + 1):
        interest, style = random.dirichlet(np.full(len(_RANGES), 0.12)) + 0.005, random.integers(len(_STYLES))
        chances = appeal * interest[ranges] * np.where(styles == style, 4, 1)
        basket = random.choice(len(names), 5 + random.poisson(7), replace=False, p=chances / chances.sum())
        users += [f"shopper-{shopper}"] * len(basket)
        items += names[basket].tolist()
    return read(pa.table({"user_id": users, "item_id": items}))
