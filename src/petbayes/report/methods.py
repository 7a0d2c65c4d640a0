from typing import Any


def methods_of(outputs: Any) -> None:
    return None
