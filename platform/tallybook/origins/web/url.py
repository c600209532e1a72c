"""One URL, or a URL with a date pattern."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import unquote, urlsplit

from tallybook.config.base import from_environment
from tallybook.config.source import Source
from tallybook.config.web import DATE_PART, Every, Http, step_of
from tallybook.model.dating import date_in
from tallybook.origins.base import PERIOD, Known, ListedFile, ListingRequest, OriginError, is_time_to_look
from tallybook.origins.web.credentials import with_params
from tallybook.origins.web.downloads import Downloads
from tallybook.origins.web.http import Client, LeftAloneError
from tallybook.origins.web.link_names import ENDING, is_dated, name_of
from tallybook.origins.web.periods import RECENT, Span, periods, stamp

PAUSE_SHARE = 0.1  # of the time waited so far, between the sensor's looks at one date


class UrlOrigin(Downloads):
    def __init__(self, source: Source, inquiry: ListingRequest) -> None:
        self._source, self._http = source, source.http or Http()
        super().__init__(Client(source.files, self._http), inquiry)

    def listing(self) -> list[ListedFile]:
        if self._source.start and (every := step_of(self._source.files)):
            return self._dated(self._source.start, every)
        url = self._completed(self._source.files)
        if offer := self._offer(name_of(url, self._client.credentials), url):
            return [offer]
        raise OriginError(f"There is no file at {self._source.origin}.", permanent=True)

    def _dated(self, start: datetime, every: Every) -> list[ListedFile]:
        now, inquiry, offers = datetime.now(UTC), self._inquiry, []
        for period in reversed(list(periods(start, min(now, self._source.end or now), every))):
            url = self._completed(_dated(self._source.files, period.start))
            name = self._name(url, period, every)
            if not inquiry.wants(name):
                continue
            if known := inquiry.known.get(name):
                offer = self._look_again(name, url, period, known, period.end + RECENT[every])
            else:
                offer = self._look_for(name, url, period)
            if offer:
                offers.append(offer)
                if inquiry.one_will_do:
                    break
        return offers

    def _look_for(self, name: str, url: str, period: Span) -> ListedFile | None:
        """Look for a file that the lake lacks. The longer it is overdue, the likelier it is a gap."""
        found, missed = self._inquiry.found, self._inquiry.missed
        if name in missed and not is_time_to_look(missed[name], period.end, PAUSE_SHARE):
            return None
        try:
            version = found.get(name) or self._stated_version(url)
        except LeftAloneError:
            raise
        except OriginError:  # fetching it says what is wrong, and does not stop the other files
            return ListedFile(name, url, period.start, PERIOD, is_settled=True)
        if version is None:
            missed[name] = datetime.now(UTC)
            return None
        found[name] = version
        return ListedFile(name, url, period.start, version, is_settled=True)

    def _look_again(self, name: str, url: str, period: Span, known: Known, final_at: datetime) -> ListedFile | None:
        """Look for a change to a file that the lake has, until a good one has been seen after `final_at`."""
        now, inquiry = datetime.now(UTC), self._inquiry
        if known.checked_at >= final_at and not known.is_doubtful:
            return None
        last_look = inquiry.missed.get(name, known.checked_at)
        if inquiry.is_polling and not is_time_to_look(last_look, max(period.end, known.since), PAUSE_SHARE):
            return None
        unchanged = ListedFile(name, url, period.start, known.version, is_settled=True)
        try:
            version = (self._offer(name, url) or unchanged).version
        except LeftAloneError:
            raise
        except OriginError as error:  # a refusal means that the file has expired; fetching reports any other fault
            version = known.version if error.permanent else f"unknown at {now}"
        if version != known.version:
            return replace(unchanged, version=version)
        if now >= final_at and not known.is_doubtful:
            return replace(unchanged, is_last_look=True)
        inquiry.missed[name] = now
        return None

    def _name(self, url: str, period: Span, every: Every) -> str:
        """The URL's last part, with its date spelled so that it needs no `as_of`."""
        if self._source.as_of.format:
            return name_of(url, self._client.credentials, "/")
        date, file = stamp(period, every), urlsplit(self._source.files).path.rpartition("/")[2]
        name, count = re.subn(f"{DATE_PART.pattern}(.*{DATE_PART.pattern})?", date, file)
        name = unquote(name if count else f"{date}_{name}").replace("/", "_")
        if name.isprintable() and "${" not in name and is_dated(name) and date_in(name) == period.start:
            return name
        return date + (ending[0] if (ending := ENDING.search(name)) else "")

    def _completed(self, url: str) -> str:
        return with_params(from_environment(url), {k: from_environment(v) for k, v in self._http.params.items()})


def _dated(pattern: str, moment: datetime) -> str:
    def part(match: re.Match[str]) -> str:
        text = moment.strftime(f"%{match[0][-1]}")
        return str(int(text)) if "-" in match[0] else text

    return DATE_PART.sub(part, pattern)
