"""Why a request to the Hugging Face hub failed."""


def answer_of(error: BaseException | None) -> int | None:
    """The hub's client reports a refusal as a lost connection, so look for the answer beneath."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or answer_of(error.__cause__)


def failure_reason(error: BaseException) -> str:
    if (status := answer_of(error)) in (401, 403, 404):
        return f"the hub answered {status}. Check the name; a private or gated one needs 'hf auth login'."
    if status is not None:
        return f"the hub answered {status}. Try again later."
    while error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"the hub is out of reach ({str(error).splitlines()[0][:120] if str(error) else type(error).__name__})."
