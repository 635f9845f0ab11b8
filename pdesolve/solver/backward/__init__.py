"""The backward equation, solved to a tolerance."""

from .request import backward as backward
