"""The base class that lets ``async with`` close a pattern's object."""

import abc
from typing import Self


class Closable(abc.ABC):
    @abc.abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close()
