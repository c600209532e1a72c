"""Entries that say when to look for files, how often to try, and whom to tell. None affects the history."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tallybook.config.base import AnyCase, EntryError, Many, Model, Secret, TimeZone


def cron_line(cron: str) -> str:
    """Return a cron line with single spaces. Raise ValueError if it is none."""
    from cronsim import CronSim, CronSimError

    example = 'such as "0 6 * * *" for 06:00 every day'
    if len(cron.split()) != 5:
        raise ValueError(f"should have five fields (minute, hour, day, month, weekday), {example}.")
    try:
        next(CronSim(cron, datetime.now(UTC)))
    except StopIteration:
        raise ValueError(f"names a day that never comes. Write a cron expression, {example}.") from None
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}. Write a cron expression, {example}.") from None
    return " ".join(cron.split())


class Retries(Model):
    count: Annotated[int, Field(ge=0, le=10)] | None = None
    """How many times to retry after a temporary error. By default 3 in Dagster, and 2 in `run`.
    Unless it is set, `run` does not retry an origin that has timed out."""
    delay: Annotated[float, Field(ge=0, le=3600)] | None = None
    """Seconds before the first retry, then 3, 7, 15 times that. By default 10 in Dagster, and 0.5 in `run`."""
    backoff: bool | None = None
    """With `false`, every wait is `delay` long."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"count": value} if isinstance(value, str | int) else value


class Schedule(Model):
    cron: Annotated[str, AfterValidator(cron_line)]
    """Minute, hour, day, month and weekday. Short form: `schedule: "0 6 * * *"`."""
    timezone: TimeZone = "UTC"
    """The time zone of the cron expression."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"cron": value} if isinstance(value, str) else value


class Email(Model):
    host: str
    """The SMTP server."""
    sender: str = Field(alias="from")
    """The address that alerts come from."""
    to: Many[str] = Field(min_length=1)
    """The addresses that alerts go to."""
    port: int = Field(587, ge=1, le=65535)
    """The server's port."""
    tls: AnyCase[Literal["starttls", "implicit", "none"]] = "starttls"
    """starttls or implicit (as on port 465), both with a verified certificate; none, for a relay without login."""
    user: str | None = None
    """The user name."""
    password: Secret | None = None
    """The password, as `${NAME}` of an environment variable."""

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        for entry, address in [("from", self.sender), *(("to", address) for address in self.to)]:
            if not re.fullmatch(r"[\w.+'=-]+@[\w.-]+", address, re.ASCII):
                raise EntryError(entry, problem="should be a plain address, such as data@example.com.")
        if bool(self.user) != bool(self.password):
            raise ValueError("a login needs both `user` and `password`.")
        if self.user and self.tls == "none":
            raise EntryError("tls", problem="a login is never sent unencrypted. Use starttls, or remove the login.")
        return self


class Alerts(Model):
    webhook: str | None = None
    """A Slack-compatible URL. It is a secret, so write `${NAME}` and keep it in the environment."""
    email: Email | None = None
    """The mail server and addresses for alerts by email."""

    @property
    def are_on(self) -> bool:
        return bool(self.webhook or self.email)
