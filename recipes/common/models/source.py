"""Where a job's model comes from: a checkpoint of ours, a folder or the hub."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import InputError
from ....core.storage.store import ORIGIN, expanded
from ..config.saved import SourceRun
from . import hub

CONFIG = "config.json"


@dataclass(frozen=True)
class Source:
    #: model.name
    name: str = ""
    #: The checkpoint that the job resumes, starts from or runs, if a recipe saved it.
    run: SourceRun | None = None

    @property
    def is_stored(self) -> bool:
        """True where the checkpoint has this model's files, so that the job needs neither hub nor folder."""
        return self.run is not None and self.run.config["model"]["name"] == self.name

    def read(self, file: str) -> bytes | None:
        """One of the model's files besides its weights, such as config.json. None if it has no such file."""
        if self.run and self.is_stored:
            return self.run.checkpoint.read(file) if file in self.run.checkpoint.files else None
        path = hub.fetch(self.name, file) if self.name else None
        return path.read_bytes() if path else None

    def weights(self) -> Path:
        """The folder of its pretrained weights. On the hub, that of the commit which the run began with."""
        record = self.run.checkpoint.record(ORIGIN) if self.run and self.is_stored else None
        return hub.fetch_weights(self.name, (record or {}).get("commit"))

    def load(self, auto_class: Any, **options: Any) -> Any:
        """A config, a tokenizer or a processor, as transformers reads it. No code of the folder's is ever run."""
        if self.run and self.is_stored:
            self.run.checkpoint.side_files()  # verifies them
            place = str(self.run.checkpoint.folder)
        elif (config := hub.fetch(self.name, CONFIG, required=True)) is None:
            raise InputError(f"model.name: {self.name} has no {CONFIG}. For a run, or for weights alone, use init=.")
        elif expanded(self.name).is_dir():
            place = str(config.parent)
        else:  # with the commit named, what is cached needs no network
            place = self.name
            options["revision"] = config.parent.name
        try:
            return auto_class.from_pretrained(place, trust_remote_code=False, **options)
        except Exception as error:  # transformers' failures have no common base
            reason = " ".join(str(error).split())[:300]
            raise InputError(f"model.name: {auto_class.__name__} cannot read {self.name}: {reason}") from None
