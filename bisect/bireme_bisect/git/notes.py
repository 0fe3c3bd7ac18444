"""What the checkouts of one bisect have noticed, kept with it so that a resume knows it too."""

import threading
from pathlib import Path

from bireme_launcher.store.files import read_note, write_json


class Notes:
    """Texts by topic. Without a `path` they last as long as the process."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._texts: dict[str, str] = (read_note(path) if path else None) or {}

    def add(self, topic: str, text: str) -> None:
        """The first text on a topic stays."""
        with self._lock:
            if topic not in self._texts:
                self._texts = {**self._texts, topic: text}
                if self._path:
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    write_json(self._path, self._texts)

    def about(self, prefix: str) -> list[str]:
        return [text for topic, text in self._texts.items() if topic.startswith(prefix)]
