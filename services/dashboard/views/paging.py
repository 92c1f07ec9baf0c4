"""Showing a long list a page at a time."""

import math
from collections.abc import Sequence

from pydantic import BaseModel


class Paging(BaseModel):
    """Which page of a list this is. Pages count from 1."""

    page: int
    pages: int
    size: int
    total: int

    @classmethod
    def of(cls, total: int, page: int, size: int) -> Paging:
        return cls(page=page, pages=max(1, math.ceil(total / size)), size=size, total=total)

    def cut[T](self, items: Sequence[T]) -> list[T]:
        return list(items[(self.page - 1) * self.size : self.page * self.size])
