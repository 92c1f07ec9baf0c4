"""The most input tokens that an image or a PDF can be billed as. Providers count pixels and pages, not bytes."""

import re
from math import ceil

from nightforge.attachments import Attachment

TOKENS_AROUND = 64
"""Room for what a provider wraps around each image or page."""
CLAUDE_MOST = 4784
"""Claude scales down an image that would make more."""
OPENAI_TILES, OPENAI_PAGE_PATCHES = 8, 2500
"""The most 512-pixel tiles of an image, and the most 32-pixel patches at high detail, in which pages are drawn."""
OTHER_LEAST, OTHER_MOST = 4096, 16384
"""For any other model: some make a fixed count of any image, and Qwen-VL's default ceiling is the highest known."""


def most_tokens(model: str, attachment: Attachment) -> int:
    """A PDF is billed as its text and an image of each page."""
    each = _image_tokens(model.lower(), attachment.pixels) + TOKENS_AROUND
    return attachment.pages * each + attachment.text_tokens + len(attachment.name.encode())


def _image_tokens(model: str, pixels: tuple[int, int] | None) -> int:
    """Without `pixels` it is a page, which the provider draws at a size of its own."""

    def patches(side: int, of_page: int) -> int:
        return ceil(pixels[0] / side) * ceil(pixels[1] / side) if pixels else of_page

    if "claude" in model:  # older models count a token for 750 pixels, and newer ones for 28 x 28
        return min(ceil(patches(28, CLAUDE_MOST) * 28 * 28 / 750), CLAUDE_MOST)
    if "gpt-4o-mini" in model:
        return 2833 + 5667 * OPENAI_TILES
    if re.search(r"(^|[/:])(gpt-\d|o\d|chatgpt)", model):  # each counts either tiles or patches
        per_patch = 2.46 if re.search("mini|nano", model) else 1.2
        return max(85 + 170 * OPENAI_TILES, ceil(per_patch * patches(32, OPENAI_PAGE_PATCHES)))
    return min(max(patches(16, OTHER_MOST), OTHER_LEAST), OTHER_MOST)
