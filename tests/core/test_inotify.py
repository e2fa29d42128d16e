"""The inotify constants, which core.inotify repeats to avoid a slow import."""

from inotify_simple import flags

from filefeed.core.inotify import EventFlag


def test_event_flags_equal_those_of_the_library():
    assert {flag.name: flag.value for flag in EventFlag} == {
        flag.name: flags[flag.name].value for flag in EventFlag
    }
