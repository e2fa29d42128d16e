"""MIME types that the content of a file does not determine, by file name extension.

The names are those that TYPO3 13 and 14 write. Each table refines one kind of content.
"""


def _index_by_extension(extensions_by_type: dict[str, str]) -> dict[bytes, bytes]:
    """Invert `extensions_by_type`, which maps a MIME type to space-separated extensions."""
    return {
        extension.encode(): mime_type.encode()
        for mime_type, extensions in extensions_by_type.items()
        for extension in extensions.split()
    }


XML_TYPES = _index_by_extension(
    {
        "application/atom+xml": "atom",
        "application/gml+xml": "gml",
        "application/gpx+xml": "gpx",
        "application/rdf+xml": "owl rdf",
        "application/rss+xml": "rss",
        "application/ttml+xml": "ttml",
        "application/vnd.google-earth.kml+xml": "kml",
        "application/wsdl+xml": "wsdl",
        "application/xliff+xml": "xlf",
        "application/xslt+xml": "xsl xslt",
        "text/x-opml": "opml",
        "text/xml": "xml",
    }
)
# An XML file need not have a declaration, and is then recognized only as text.
TEXT_TYPES = XML_TYPES | _index_by_extension(
    {
        "application/geo+json": "geojson",
        "application/json": "json",
        "application/ld+json": "jsonld",
        "application/manifest+json": "webmanifest",
        "application/x-ndjson": "jsonl ndjson",
        "application/x-subrip": "srt",
        "application/yaml": "yaml yml",
        "message/rfc822": "eml",
        "text/css": "css",
        "text/csv": "csv",
        "text/html": "htm html",
        "text/javascript": "cjs js mjs",
        "text/less": "less",
        "text/markdown": "markdown md",
        "text/plain": "ini log txt",
        "text/tab-separated-values": "tsv",
        "text/vtt": "vtt",
        "text/x-c": "c h",
        "text/x-c++": "cc cpp cxx hh hpp",
        "text/x-diff": "diff patch",
        "text/x-java": "java",
        "text/x-php": "php",
        "text/x-ruby": "rb",
        "text/x-sass": "sass",
        "text/x-script.python": "py pyi",
        "text/x-scss": "scss",
        "text/x-tex": "tex",
        # TYPO3 stores an online video as a text file that contains the video ID.
        "video/vimeo": "vimeo",
        "video/youtube": "youtube",
    }
)
SFNT_TYPES = _index_by_extension({"font/otf": "otf", "font/ttf": "ttf"})
_OOXML_PREFIX = "application/vnd.openxmlformats-officedocument"
OOXML_TYPES = _index_by_extension(
    {
        f"{_OOXML_PREFIX}.presentationml.presentation": "pptx",
        f"{_OOXML_PREFIX}.presentationml.slide": "sldx",
        f"{_OOXML_PREFIX}.presentationml.slideshow": "ppsx",
        f"{_OOXML_PREFIX}.presentationml.template": "potx",
        f"{_OOXML_PREFIX}.spreadsheetml.sheet": "xlsx",
        f"{_OOXML_PREFIX}.spreadsheetml.template": "xltx",
        f"{_OOXML_PREFIX}.wordprocessingml.document": "docx",
        f"{_OOXML_PREFIX}.wordprocessingml.template": "dotx",
        "application/vnd.ms-excel.addin.macroenabled.12": "xlam",
        "application/vnd.ms-excel.sheet.binary.macroenabled.12": "xlsb",
        "application/vnd.ms-excel.sheet.macroenabled.12": "xlsm",
        "application/vnd.ms-excel.template.macroenabled.12": "xltm",
        "application/vnd.ms-powerpoint.addin.macroenabled.12": "ppam",
        "application/vnd.ms-powerpoint.presentation.macroenabled.12": "pptm",
        "application/vnd.ms-powerpoint.slide.macroenabled.12": "sldm",
        "application/vnd.ms-powerpoint.slideshow.macroenabled.12": "ppsm",
        "application/vnd.ms-powerpoint.template.macroenabled.12": "potm",
        "application/vnd.ms-word.document.macroenabled.12": "docm",
        "application/vnd.ms-word.template.macroenabled.12": "dotm",
    }
)
OLE_TYPES = _index_by_extension(
    {
        "application/msword": "doc dot",
        "application/vnd.ms-excel": "xls xlt",
        "application/vnd.ms-outlook": "msg",
        "application/vnd.ms-powerpoint": "pot pps ppt",
        "application/x-msi": "msi",
    }
)
