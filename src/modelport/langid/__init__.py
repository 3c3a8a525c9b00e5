"""Android's language identifier: from text to features to a language."""

from modelport.langid.identifier import LanguageIdentifier

__all__ = ["LanguageIdentifier"]
