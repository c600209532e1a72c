"""How to log in to an SFTP server, and how to know that it is the right one."""

from pydantic import Field, field_validator

from tallybook.config.base import Many, Model, Secret


class Sftp(Model):
    password: Secret | None = None
    """The password, as `${NAME}` of an environment variable."""
    key: str | None = None
    """A private key's path, or `${NAME}` of a path or of the key. By default, the agent's keys and those in ~/.ssh."""
    passphrase: Secret | None = None
    """The private key's passphrase, as `${NAME}`."""
    host_key: Many[str] = ()
    """The server's public key, or its `SHA256:…` fingerprint. With it, known_hosts is not read."""
    known_hosts: str = "~/.ssh/known_hosts"
    """The file that holds the server's public key."""
    timeout: float = Field(60, gt=0, allow_inf_nan=False)
    """Seconds to wait for each response from the server."""

    @field_validator("key")
    @classmethod
    def _not_the_key_itself(cls, key: str) -> str:
        if "PRIVATE KEY" in key:
            raise ValueError('a secret does not belong in a config. Give the path of the key, or "${NAME}".')
        return key
