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
_USED_UP = "filter papers", "twine", "charcoal", "eraser", "candle", "chew toy", "notebook", "seed tray", "ink pen"
_FIRST_DAY, _DAYS, _SECONDS_PER_DAY = np.datetime64("2025-01-01T00:00:00"), 180, 86_400
_CHANCE_OF_RESTOCKING = 0.6


def sample_shop(shoppers: int = 1500, seed: int = 0) -> Log:
    """A seeded, synthetic log of half a year's purchases, with readable item names.

    Shoppers restock what gets used up, and each product has a season in which it sells best.
    """
    random = np.random.default_rng(seed)
    products = [(place, name) for place, names in enumerate(_RANGES.values()) for name in names.split(", ")]
    catalogue = [(place, style, f"{label}{name}") for place, name in products for style, label in enumerate(_STYLES)]
    ranges, styles, names = map(np.array, zip(*catalogue, strict=True))
    is_used_up = np.array([name.endswith(_USED_UP) for name in names])
    appeal = random.lognormal(0, 0.8, len(names)) * np.where(is_used_up, 3, 1)
    best_days = random.uniform(0, _DAYS, len(names))
    users, items, seconds = [], [], []
    for shopper in range(1, shoppers + 1):
        interest, style = random.dirichlet(np.full(len(_RANGES), 0.12)) + 0.005, random.integers(len(_STYLES))
        taste, owns = appeal * interest[ranges] * np.where(styles == style, 4, 1), np.zeros(len(names), bool)
        for day in np.sort(random.uniform(0, _DAYS, 3 + random.poisson(2))):
            chances = taste * ~owns * (1 + 4 * np.exp(-(((day - best_days) / 20) ** 2)))
            first_bought = random.choice(len(names), 1 + random.poisson(1.3), replace=False, p=chances / chances.sum())
            restocked = np.flatnonzero(owns & is_used_up & (random.random(len(names)) < _CHANCE_OF_RESTOCKING))
            basket = [*first_bought, *restocked]
            owns[basket] = True
            users += [f"shopper-{shopper}"] * len(basket)
            items += names[basket].tolist()
            seconds += [int(day * _SECONDS_PER_DAY)] * len(basket)
    times = _FIRST_DAY + np.array(seconds, "timedelta64[s]")
    return read(pa.table({"user_id": users, "item_id": items, "time": times, "event": ["purchase"] * len(users)}))
