"""--diff: compare a scan with the rows of a TYPO3 database, and output only the differences."""
