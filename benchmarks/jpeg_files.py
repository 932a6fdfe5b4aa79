"""Writes a folder of 2,000 JPEG files in 10 classes, for a side task that loads data.

    python benchmarks/jpeg_files.py DIR

They are seeded noise, enlarged to 500 x 375 pixels, and take about 80 KB each.
"""

import random
import sys
from pathlib import Path

from PIL import Image

draw = random.Random(0)
for number in range(2000):
    folder = Path(sys.argv[1], f"class-{number % 10}")
    folder.mkdir(parents=True, exist_ok=True)
    image = Image.frombytes("RGB", (100, 75), draw.randbytes(100 * 75 * 3))
    image.resize((500, 375)).save(folder / f"{number}.jpg", quality=90)
