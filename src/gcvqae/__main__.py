"""The `gcvqae` program."""

import sys

_QUERIES = ("recommend", "similar", "explain", "serve")


class _WithoutPandas:
    """Arrow imports pandas if it can, in case it is given a frame. That takes a quarter of a query's time."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("gcvqae's queries do not use pandas", name=name)


def run() -> None:
    if sys.argv[1:2] and sys.argv[1] in _QUERIES:
        sys.meta_path.insert(0, _WithoutPandas())
    from gcvqae.cli import main

    main()


if __name__ == "__main__":
    run()
