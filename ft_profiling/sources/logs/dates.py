"""torchrun's lines have no year and no time zone; both are settled once all lines are read.

Until then a time is a *reading*: seconds on the node's wall clock, in years of 366 days.
"""

import calendar
import contextlib
import re
import time
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache

DAY = 86_400
_YEAR = 366 * DAY
_LEAP_NEW_YEAR = date(2000, 1, 1)
_ZONE_STEP_S = 900
_STAMP_LAG_S = 120
_YEARS = range(2000, 2200)
_EARLIEST_YEAR, _LAST_YEAR = 1971, 3000
_AT_THE_START = re.compile(  # as glog writes it, or as ISO 8601 nearly does
    r"""(?:\ ?\[[^\]]{1,60}\]:?|\ ?(?:DEBUG|INFO|WARNING|ERROR)
            (?::[\w.]{1,60}:|[\ :|-]{1,8}(?:[a-z][\w.]{0,60}\ [|-]\ )?)
        |[\w.-]{1,60}:(?=\ +\[)){0,3}?                            # a logger's tags, or a host
    \ {0,4}\[?(?:INFO[\ |])?
    (?:[VIWEF](?P<glog>\d{3,4})\x20
      | (?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[\ T_]
      | (?P<us>\d\d/\d\d)
        (?:(?:/(?P<us_year>\d{4}))?\ (?=.{8}\ -\ )                # mmengine, Hugging Face's scripts
          | \ (?=.{8}(?:\ [\w.]{1,80})?\]))                       # detectron2
    )(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d{1,6})?)""",
    re.ASCII | re.VERBOSE,
)
_TIME_OF_DAY = re.compile(
    r"\[?(?:[A-Z]{4,7}[ :|-]{1,4})?([01]\d|2[0-3]):([0-5]\d):([0-5]\d(?:[.,]\d{1,6})?)[\] |]",
    re.ASCII,
)
_ZONE = re.compile(r"(?:Z|([+-])(\d\d):?(\d\d))$")


@lru_cache(maxsize=512)
def _day_of_year(month: int, day: int) -> int:
    return (date(2000, month, day) - _LEAP_NEW_YEAR).days


def time_of_day(text: str) -> float | None:
    """Return the seconds since midnight, if the text begins with a time that has no date."""
    if not (found := _TIME_OF_DAY.match(text)):
        return None
    return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3].replace(",", "."))


class Calendar:
    """Dates the lines of all the logs that are read together."""

    def __init__(self) -> None:
        self._previous: float | None = None
        self._latest = float("-inf")
        self._year_is_guessed = False  # of a line in the file that is being read
        self._leap_day: int | None = None  # the year that has one, counted from the first line's
        self._written = 0.0
        self._first_year: int | None = None
        self._zone_s: int | None = None

    def reading(self, month: int, day: int, hour: int, minute: int, second: float) -> float:
        """Return the time in the year nearest to the line before. Raise ValueError if no date."""
        if hour > 23 or minute > 59 or second >= 61:
            raise ValueError(hour, minute, second)
        at = _day_of_year(month, day) * DAY + hour * 3600 + minute * 60 + second
        years = 0 if self._previous is None else round((self._previous - at) / _YEAR)
        if abs(years) > 50:
            raise ValueError(years)
        if (month, day) == (2, 29):
            self._leap_day = years
        self._previous = at = at + years * _YEAR
        self._latest, self._year_is_guessed = max(self._latest, at), True
        return at

    def of_line(self, text: str) -> float | None:
        """Return the time with which the text begins, if it does, but for a logger's tags."""
        found = _AT_THE_START.match(text)
        if found is None:
            return None
        glog, year, month, day, us, us_year, hour, minute, second = found.groups()
        year, date = year or us_year, glog or (us.replace("/", "") if us else month + day)
        if year and int(year) not in _YEARS:
            return None
        guessed = self._year_is_guessed
        try:
            seconds = float(second.replace(",", "."))
            at = self.reading(int(date[:-2]), int(date[-2:]), int(hour), int(minute), seconds)
        except ValueError:
            return None
        if year:
            self.learn_year(at, int(year))
        # Lines without a year follow the file before, and a year between two lines would be false.
        if year and not guessed:
            self._year_is_guessed = False
            at = (int(year) - (self._first_year or 0)) * _YEAR + at % _YEAR
            self._previous = at
        return at

    def of_stamp(self, stamp: str) -> float | None:
        """Return the reading of a container runtime's stamp, in the job's zone if that is known."""
        at, zone = self.of_line(stamp), _ZONE.search(stamp)
        if at is None or zone is None:
            return None
        ahead = int(f"{zone[1]}1") * (int(zone[2]) * 3600 + int(zone[3]) * 60) if zone[1] else 0
        return at if self._zone_s is None else at - ahead + self._zone_s

    def of_moment(self, moment: float) -> float:
        """Return the reading of a Unix time, once the year is settled."""
        zone = None if self._zone_s is None else timezone(timedelta(seconds=self._zone_s))
        wall = datetime.fromtimestamp(moment, zone)
        years, day = wall.year - (self._first_year or 0), _day_of_year(wall.month, wall.day)
        return years * _YEAR + day * DAY + wall.hour * 3600 + wall.minute * 60 + wall.second

    def written_at(self, moment: float) -> None:
        """Note the end of a file, and its date."""
        self._year_is_guessed = False
        self._written = max(self._written, min(moment, time.time()))

    def learn_year(self, reading: float, year: int) -> None:
        if self._first_year is None and year in _YEARS:
            self._first_year = year - int(reading // _YEAR)

    def learn_zone(self, reading: float, stamp: str) -> None:
        """Learn the time zone from `stamp`, which is the same moment in ISO 8601."""
        if self._zone_s is not None:
            return
        with contextlib.suppress(ValueError):
            true = datetime.strptime(re.sub(r"\.\d+", "", stamp), "%Y-%m-%dT%H:%M:%S%z")
            for year in (true.year - 1, true.year, true.year + 1):
                ahead = _wall(reading, year).replace(tzinfo=timezone.utc) - true
                zone = round(ahead.total_seconds() / _ZONE_STEP_S) * _ZONE_STEP_S
                agrees = abs(ahead.total_seconds() - zone) < _STAMP_LAG_S
                if agrees and abs(zone) <= 14 * 3600 and year in _YEARS:
                    self.learn_year(reading, year)
                    self._zone_s = zone

    def settle(self) -> str | None:
        """Returns what had to be assumed, as a warning."""
        assumed, remedies = [], []
        if self._previous is None:
            self._first_year = _YEARS[0]
            return None
        if self._first_year is None:
            self._first_year = self._likely_year()
            assumed.append(f"begins in {self._first_year}, by the file's date,")
            remedies.append("`touch -d`")
        if self._zone_s is None:
            zone = time.localtime(self.unix(self._latest)).tm_zone
            assumed.append(f"is in this machine's time zone ({zone})")
            remedies.append("TZ")
        if not assumed:
            return None
        return (
            f"Assumed that the log {' and '.join(assumed).rstrip(',')}: its lines do not say. "
            f"Correct that with {' and '.join(remedies)}."
        )

    def unix(self, reading: float) -> float:
        # A damaged count of steps, times their length, can reach beyond any calendar.
        first = self._first_year or 0
        reading = min(max(reading, (_EARLIEST_YEAR - first) * _YEAR), (_LAST_YEAR - first) * _YEAR)
        wall = _wall(reading, first + int(reading // _YEAR))
        if self._zone_s is None:
            return wall.timestamp()
        return wall.replace(tzinfo=timezone.utc).timestamp() - self._zone_s

    def _likely_year(self) -> int:
        """The latest in which no line is newer than the file."""
        written = datetime.fromtimestamp(self._written if self._written > 1e9 else time.time())
        written += timedelta(days=2)
        last_year = written.year - (_wall(self._latest, written.year) > written)
        year = last_year - int(self._latest // _YEAR)
        while self._leap_day is not None and not calendar.isleap(year + self._leap_day):
            year -= 1
        return year


def _wall(reading: float, year: int) -> datetime:
    days, seconds = divmod(reading % _YEAR, DAY)
    if days > _day_of_year(2, 29) and not calendar.isleap(year):
        days -= 1
    return datetime(year, 1, 1) + timedelta(days, seconds)
