"""The `fortap` command."""

import gc
import sys


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["fc"] and words[1:2] and not words[1].startswith("-"):
        from fortap.build.launcher import launch  # without click: it starts once for each file

        return launch(words[1:])
    if words[:1] == ["pp-ser"]:
        from fortap.build.pp_ser import pp_ser  # likewise

        return pp_ser(words[1:])
    if words[:1] == ["-E"]:
        return 1  # CMake tries the first word of FC as a compiler
    from fortap.cli.group import run_command

    return run_command(words)


def main() -> None:
    from fortap.errors import FortapError

    gc.set_threshold(1_000_000)  # an index is millions of small objects, and none of them garbage
    try:
        status = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except FortapError as error:
        print(("" if error.where else "fortap: ") + error.render("error: "), file=sys.stderr)
        status = 2
    except BrokenPipeError:  # as in `fortap ls | head`
        import os

        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"fortap: error: {place}{error.strerror or error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


if __name__ == "__main__":
    main()
