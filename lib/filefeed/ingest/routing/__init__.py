"""Moves processed files from HOTFOLDER to COLDFOLDER or LUKEFOLDER."""
