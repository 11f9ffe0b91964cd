class Error(RuntimeError):
    """A failure of Unisono, with the library's message."""


class ArgumentError(Error, ValueError):
    """The call did nothing, and the communicator is still usable."""


class SettingError(Error):
    """An environment variable is malformed, or differs between ranks."""


class UnsupportedError(Error):
    """No available path can run the call."""


class MismatchError(Error):
    """Ranks made different calls."""


class RankLostError(Error):
    """A rank died, or left while another needed it."""


class TimedOutError(Error):
    """A call made no progress for as long as its timeout."""


class AbortedError(Error):
    """A rank ended the communicator."""


_BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: SettingError,
    3: UnsupportedError,
    7: MismatchError,
    8: RankLostError,
    9: TimedOutError,
    10: AbortedError,
}


def class_for(status: int) -> type[Error]:
    return _BY_STATUS.get(status, Error)
