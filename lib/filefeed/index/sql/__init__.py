"""Conversion of an index stream to SQL for the TYPO3 file tables, and back."""
