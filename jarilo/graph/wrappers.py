"""What happens around the constructor and the `initialize` of every unit, a user's included."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from jarilo.devices import Device
from jarilo.errors import JariloTypeError

Method = TypeVar("Method", bound=Callable[..., Any])


def constructor(method: Method) -> Method:
    """Make a constructor's errors name the unit, and keep a refused unit out of its workflow."""

    @functools.wraps(method)
    def construct(self: Any, *arguments: Any, **settings: Any) -> None:
        vars(self).setdefault("_given_settings", set()).update(settings)
        try:
            with self.blamed():
                method(self, *arguments, **settings)
        except Exception as error:
            workflow = vars(self).get("workflow")
            if workflow is not None and self in workflow.units:
                workflow.remove(self)
            # Python's own complaint about a misspelt or missing keyword is bad input too.
            if type(error) is TypeError and ".__init__() " in str(error):
                complaint = str(error).partition(".__init__() ")[2]
                raise JariloTypeError(f"{type(self).__name__} {complaint}") from None
            raise

    return cast(Method, construct)


def initializer(method: Method) -> Method:
    """Check the demands before an `initialize`, and bind the backend after it.

    As in Veles, an override may therefore call `super` first, and allocate its Arrays later.
    A unit has a `device` only if all of this has succeeded.
    """

    @functools.wraps(method)
    def initialize(self: Any, device: Device | None = None, **settings: Any) -> bool | None:
        if self._initializing:  # This is an override's call of `super`.
            _check_arguments(method, device, settings)
            return method(self, device=device, **settings)
        done, self._initializing = False, True
        try:
            with self.blamed():
                _check_arguments(method, device, settings)
                self.check_demands()
                self.device = device
                if method(self, device=device, **settings) is True:
                    return True
                self._bind_backend()
                done = True
                return None
        finally:
            self.device, self._initializing = device if done else None, False

    vars(initialize)["checks_demands"] = True
    return cast(Method, initialize)


def _check_arguments(method: Callable[..., Any], device: object, settings: dict[str, Any]) -> None:
    if not isinstance(device, Device):
        raise JariloTypeError(f"initialize takes a device from open_device, not {device!r}")
    try:
        inspect.signature(method).bind(None, device=device, **settings)
    except TypeError as error:
        raise JariloTypeError(f"initialize: {error}") from None


def keywords_of(kind: Any, *, skip: int = 0) -> Iterator[str]:
    """What a unit's constructor takes but the workflow and its first `skip` arguments.

    Its ** stands for the next base's, or for the `declared_keywords` of a base that has those.
    """
    for cls in kind.mro():
        if constructor := vars(cls).get("__init__"):
            _, *parameters = inspect.signature(constructor).parameters.values()
            named = (
                p for p in parameters[skip:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            )
            yield from (parameter.name for parameter in named if parameter.name != "workflow")
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                return
            if "declared_keywords" in vars(cls):
                yield from kind.declared_keywords()
                return
