"""Field values of a record: digests, times, MIME types and image sizes."""

import hashlib
import io
import os
import random
import struct
import tarfile
import time
import wave
import zipfile
from typing import NamedTuple

import pytest
from PIL import Image

from filefeed.index.content.pdf_size import read_media_box_size
from support.files import FIXTURES_DIRECTORY, create_files, get_shared_path
from support.index_stream import compute_sha1, parse_index, run_indexer
from support.process import requires_program, run_command

EXIF_ORIENTATION_TAG = 0x112
TYPO3_TYPE_BY_MEDIA_TYPE = {"text": 1, "image": 2, "audio": 3, "video": 4, "application": 5}


class Sample(NamedTuple):
    """The content of a file, and the values expected in its record."""

    content: bytes | str
    mime_type: str
    width: int = 0
    height: int = 0


def build_image(image_format, orientation=None, **save_options):
    """Return an image of 30 by 20 pixels, with the Exif `orientation` if one is given."""
    if orientation:
        save_options["exif"] = Image.Exif()
        save_options["exif"][EXIF_ORIENTATION_TAG] = orientation
    buffer = io.BytesIO()
    Image.new("RGB", (30, 20), "red").save(buffer, image_format, **save_options)
    return buffer.getvalue()


def build_zip(*member_names, mimetype=None):
    """Return a ZIP archive of `member_names`, preceded by an ODF `mimetype` member if given."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        if mimetype:
            archive.writestr("mimetype", mimetype)
        for name in member_names:
            archive.writestr(name, "<x/>")
    return buffer.getvalue()


def build_wav():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(100))
    return buffer.getvalue()


def build_svg(attributes, prolog=""):
    return f'{prolog}<svg xmlns="http://www.w3.org/2000/svg" {attributes}><g/></svg>'


def build_pdf(page_entries="/MediaBox [0 0 595.28 841.89]", inherited_entries="", stream=""):
    """Return a PDF whose first page has `page_entries`, and whose second page is 9 by 9.

    Object 5 contains `stream`.
    """
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Count 2 /Kids [4 0 R 3 0 R] {inherited_entries} >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 9 9] >>",
        f"<< /Type /Page /Parent 2 0 R {page_entries} >>",
        f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
    ]
    body, xref = "%PDF-1.4\n", "xref\n0 6\n0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        xref += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    return f"{body}{xref}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"


def build_id3_tag(body_length, has_footer=False):
    length_digits = bytes(body_length >> shift & 0x7F for shift in (21, 14, 7, 0))
    fields = b"\4\0" + bytes([0x10 * has_footer]) + length_digits
    return b"ID3" + fields + b"\xaa" * body_length + (b"3DI" + fields) * has_footer


def read_heic_fixture(name):
    return (FIXTURES_DIRECTORY / "heic" / name).read_bytes()


RANDOM_BYTES = random.Random(0).randbytes(5000)
OOXML_PREFIX = "application/vnd.openxmlformats-officedocument"
DOCX_TYPE = f"{OOXML_PREFIX}.wordprocessingml.document"
OOXML_PACKAGE = build_zip("[Content_Types].xml", "_rels/.rels")
PDF_TYPE = "application/pdf"
XML_DOCUMENT = '<?xml version="1.0"?><root/>'
TRUETYPE_FONT = b"\0\1\0\0\0\x0d\0\x80\0\3\0\x50FFTM" + RANDOM_BYTES
FLAC_STREAM = b"fLaC\0\0\0\x22\x10\0\x10\0\0\0\0\0\0\0\x0a\xc4\x42\xf0" + bytes(40)
AAC_STREAM = b"\xff\xf1\x50\x80\x02\x1f\xfc" + RANDOM_BYTES
MP3_STREAM = b"\xff\xfb\x90\x64" + RANDOM_BYTES
VIEW_BOX = 'viewBox="0 0 640 480"'
ODT_TYPE = "application/vnd.oasis.opendocument.text"
SVG_TYPE = "image/svg+xml"
OS2_BITMAP = b"BM" + struct.pack("<IIIIHHHH", 0, 0, 26, 12, 30, 20, 1, 24) + bytes(1840)
ENTITY_PROLOG = '<?xml version="1.0"?><!DOCTYPE svg [<!ENTITY w "9">]>'

SAMPLES = {
    "a.jpg": Sample(build_image("JPEG"), "image/jpeg", 30, 20),
    "progressive.jpg": Sample(build_image("JPEG", progressive=True), "image/jpeg", 30, 20),
    "rotated-180.jpg": Sample(build_image("JPEG", 3), "image/jpeg", 30, 20),
    "rotated-90.jpg": Sample(build_image("JPEG", 6), "image/jpeg", 20, 30),
    "long-header.jpg": Sample(
        build_image("JPEG", 8, icc_profile=bytes(300_000)), "image/jpeg", 20, 30
    ),
    "truncated.jpg": Sample(build_image("JPEG")[:60], "image/jpeg"),
    "png-content.jpg": Sample(build_image("PNG"), "image/png", 30, 20),
    "text-content.jpg": Sample("words", "text/plain"),
    "no-extension": Sample(build_image("GIF"), "image/gif", 30, 20),
    "a.bmp": Sample(build_image("BMP"), "image/bmp", 30, 20),
    "os2.bmp": Sample(OS2_BITMAP, "image/bmp", 30, 20),
    "a.tif": Sample(build_image("TIFF"), "image/tiff", 30, 20),
    "transposed.tif": Sample(build_image("TIFF", 5), "image/tiff", 20, 30),
    "lossy.webp": Sample(build_image("WEBP"), "image/webp", 30, 20),
    "lossless.webp": Sample(build_image("WEBP", lossless=True), "image/webp", 30, 20),
    "a.avif": Sample(build_image("AVIF"), "image/avif", 30, 20),
    "rotated-90.avif": Sample(build_image("AVIF", 6), "image/avif", 20, 30),
    "a.jp2": Sample(build_image("JPEG2000"), "image/jp2", 30, 20),
    "size-overflow.png": Sample(build_image("PNG")[:16] + b"\xff" * 20, "image/png"),
    "cropped.heic": Sample(read_heic_fixture("cropped.heic"), "image/heic", 123, 456),
    "rotated.heic": Sample(read_heic_fixture("rotated.heic"), "image/heic", 456, 123),
    "thumbnail.heic": Sample(read_heic_fixture("thumbnail.heic"), "image/heic", 128, 456),
    "raw.jxl": Sample(b"\xff\x0a" + RANDOM_BYTES, "image/jxl"),
    "units.svg": Sample(build_svg(f'width="8.9mm" height="5PT" {VIEW_BOX}'), SVG_TYPE, 8, 5),
    "percent.svg": Sample(build_svg(f'width="100%" height="50%" {VIEW_BOX}'), SVG_TYPE, 640, 480),
    "em.svg": Sample(build_svg(f'width="1em" height="1.5ex" {VIEW_BOX}'), SVG_TYPE, 640, 480),
    "auto.svg": Sample(build_svg(f'width="8mm" height="auto" {VIEW_BOX}'), SVG_TYPE, 640, 480),
    "one-axis.svg": Sample(build_svg(f'width="30" height="50%" {VIEW_BOX}'), SVG_TYPE, 30, 480),
    "no-view-box.svg": Sample(build_svg('width="100%" height="2em"'), SVG_TYPE, 100, 2),
    "view-box.svg": Sample(build_svg('width="3" viewBox=" 0,0, 1e2\n4.5"'), SVG_TYPE, 100, 4),
    "no-size.svg": Sample(build_svg("", "\ufeff<!--" + "x" * 9000 + "-->\n"), SVG_TYPE, 64, 64),
    "entity.svg": Sample(build_svg('width="&w;" height="2"', ENTITY_PROLOG), SVG_TYPE, 9, 2),
    "utf16.svg": Sample(build_svg('width="3" height="4"').encode("utf-16"), SVG_TYPE, 3, 4),
    "a.pdf": Sample(build_pdf(), PDF_TYPE, 595, 842),
    "leading-newline.pdf": Sample("\r\n" + build_pdf(), PDF_TYPE, 595, 842),
    "large.pdf": Sample(build_pdf(" " * 300_000 + "/MediaBox [0 0 3 4]"), PDF_TYPE, 3, 4),
    "inherited.pdf": Sample(build_pdf("", "/MediaBox [0 0 30 20] /Rotate 90"), PDF_TYPE, 20, 30),
    "cropped.pdf": Sample(build_pdf("/MediaBox [0 0 30 20] /CropBox [9 7 2 1]"), PDF_TYPE, 30, 20),
    "inherited-crop.pdf": Sample(
        build_pdf("/Rotate 270", "/MediaBox [5 5 35 25] /CropBox [6 6 9 9]"), PDF_TYPE, 20, 30
    ),
    "invalid-xref.pdf": Sample(build_pdf().replace("\n1 0", "\n%x\n1 0"), PDF_TYPE, 595, 842),
    "huge-page.pdf": Sample(build_pdf(f"/MediaBox [-{3 * 10**38}. 0 {3 * 10**38}. 9]"), PDF_TYPE),
    "truncated.pdf": Sample(build_pdf()[:60], PDF_TYPE),
    "a.zip": Sample(build_zip("x"), "application/zip"),
    "zip-content.docx": Sample(build_zip("x"), "application/zip"),
    "a.docx": Sample(
        build_zip("[Content_Types].xml", "_rels/.rels", "word/document.xml"), DOCX_TYPE
    ),
    "a.docm": Sample(OOXML_PACKAGE, "application/vnd.ms-word.document.macroenabled.12"),
    "a.dotx": Sample(OOXML_PACKAGE, f"{OOXML_PREFIX}.wordprocessingml.template"),
    "a.xlsm": Sample(OOXML_PACKAGE, "application/vnd.ms-excel.sheet.macroenabled.12"),
    "a.xltx": Sample(OOXML_PACKAGE, f"{OOXML_PREFIX}.spreadsheetml.template"),
    "a.ppsx": Sample(OOXML_PACKAGE, f"{OOXML_PREFIX}.presentationml.slideshow"),
    "a.potx": Sample(OOXML_PACKAGE, f"{OOXML_PREFIX}.presentationml.template"),
    "a.odt": Sample(build_zip("content.xml", mimetype=ODT_TYPE), ODT_TYPE),
    "a.tar": Sample(tarfile.TarInfo("x").tobuf(), "application/x-tar"),
    "a.wav": Sample(build_wav(), "audio/x-wav"),
    "small-tag.flac": Sample(build_id3_tag(30) + FLAC_STREAM, "audio/flac"),
    "cover-art.flac": Sample(build_id3_tag(200_000) + FLAC_STREAM, "audio/flac"),
    "footer.aac": Sample(build_id3_tag(70_000, True) + AAC_STREAM, "audio/x-hx-aac-adts"),
    "two-tags.mp3": Sample(build_id3_tag(70_000) * 2 + MP3_STREAM, "audio/mpeg"),
    "padded.mp3": Sample(build_id3_tag(30) + bytes(100) + MP3_STREAM, "audio/mpeg"),
    "id3.txt": Sample("ID3 is a tag format", "text/plain"),
    "a.mp4": Sample(b"\0\0\0\x18ftypisom\0\0\2\0isommp41" + RANDOM_BYTES, "video/mp4"),
    "a.ttf": Sample(TRUETYPE_FONT, "font/ttf"),
    "font": Sample(TRUETYPE_FONT, "font/sfnt"),
    "a.xls": Sample(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "application/vnd.ms-excel"),
    "random.txt": Sample(RANDOM_BYTES, "application/octet-stream"),
    "zeros": Sample(bytes(5000), "application/octet-stream"),
    "empty.txt": Sample("", "inode/x-empty"),
    "short.txt": Sample("x", "text/plain"),
    "latin1.txt": Sample(b"bl\xe5b\xe6r\r\n", "text/plain"),
    "utf16.csv": Sample("a;b\n".encode("utf-16"), "text/csv"),
    "A.CSS": Sample("a{}", "text/css"),
    "page": Sample("<!-- x -->\n<!doctype HTML>", "text/html"),
    "feed.rss": Sample('<?xml version="1.0"?><rss/>', "application/rss+xml"),
    "feed": Sample(XML_DOCUMENT, "text/xml"),
    "a.xlf": Sample(XML_DOCUMENT, "application/xliff+xml"),
    "a.GPX": Sample(XML_DOCUMENT, "application/gpx+xml"),
    "a.kml": Sample(XML_DOCUMENT, "application/vnd.google-earth.kml+xml"),
    "no-declaration.kml": Sample("<kml/>", "application/vnd.google-earth.kml+xml"),
    "a.yaml": Sample("a: 1\n", "application/yaml"),
    "a.md": Sample("# Title\n", "text/markdown"),
    "png-content.md": Sample(build_image("PNG"), "image/png", 30, 20),
    "data": Sample('{"a": [1]}', "application/json"),
    "script": Sample("#!/bin/sh\nexit\n", "text/x-shellscript"),
    "clip.youtube": Sample("abcdefghijk", "video/youtube"),
}


def test_mime_types_and_image_sizes_are_detected_from_content(tree):
    create_files(tree, {name: sample.content for name, sample in SAMPLES.items()})
    records = parse_index(run_indexer(tree))
    assert len(records) == len(SAMPLES)
    for name, sample in SAMPLES.items():
        record = records[f"/{name}"]
        media_type = sample.mime_type.partition("/")[0]
        assert record["mime_type"] == sample.mime_type, name
        assert record["type"] == str(TYPO3_TYPE_BY_MEDIA_TYPE.get(media_type, 0)), name
        assert record["width"] == str(sample.width), name
        assert record["height"] == str(sample.height), name


@requires_program("file")
def test_mime_types_match_file_command(tree):
    names = ["a.jpg", "a.tif", "lossy.webp", "a.pdf", "a.zip", "a.odt", "a.wav", "a.mp4", "script"]
    create_files(tree, {name: SAMPLES[name].content for name in names})
    records = parse_index(run_indexer(tree))
    for name in names:
        expected = run_command("file", "-b", "--mime-type", tree / name).stdout.decode().strip()
        assert records[f"/{name}"]["mime_type"] == expected


def test_files_with_corrupt_headers_get_valid_records(tree):
    rng = random.Random(1)
    contents = [os.fsencode(sample.content)[:9000] for sample in SAMPLES.values() if sample.content]
    files = {}
    for number in range(2000):
        data = bytearray(rng.choice(contents))
        for _ in range(rng.randrange(4)):
            data[rng.randrange(min(len(data), 600))] = rng.choice([0, 255, rng.randrange(256)])
        files[str(number)] = bytes(data[: rng.choice([None, rng.randrange(len(data))])])
    stream = run_indexer(create_files(tree, files))
    actual_digests = {record["name"]: record["sha1"] for record in parse_index(stream).values()}
    assert actual_digests == {name: compute_sha1(content) for name, content in files.items()}
    run_command("idx-sql", stdin=stream)


def test_every_field_has_documented_value(tree):
    create_files(tree, {"d/a.tar.GZ": "hello", ".htaccess": ""})
    os.utime(tree / "d/a.tar.GZ", (0, -1.5))
    ctime = int((tree / "d/a.tar.GZ").stat().st_ctime)
    start_time = time.time()
    stream = run_indexer(tree)
    records = parse_index(stream)
    tstamp = int(records["/d/a.tar.GZ"]["tstamp"])
    assert start_time - 2 < tstamp <= time.time()
    file_line, meta_line = stream.decode().splitlines()[2:]
    assert file_line == (
        f'file:"UID","0","{tstamp}","0","0","1","1","0","/d/a.tar.GZ",'
        f'"{compute_sha1("/d/a.tar.GZ")}","{compute_sha1("/d")}","GZ","text/plain","a.tar.GZ",'
        f'"{compute_sha1("hello")}","5","{ctime}","-2"'
    )
    assert meta_line == (
        f'meta:"UID","0","{tstamp}","{tstamp}","0","0","0","","0","0","0","","0","0","0","0","0",'
        '"0","UID","","0","0","","","0"'
    )
    assert records["/.htaccess"]["extension"] == "htaccess"
    assert records["/.htaccess"]["folder_hash"] == compute_sha1("/")


@pytest.mark.parametrize("size", [5, 100_000, 300_000])
def test_md5_applies_to_content_but_not_to_identifier_hash(tree, size):
    record = parse_index(run_indexer("-md5", create_files(tree, {"a": bytes(size)})))["/a"]
    assert record["sha1"] == hashlib.md5(bytes(size)).hexdigest() + "0" * 8
    assert record["identifier_hash"] == compute_sha1("/a")


def test_records_match_rows_written_by_typo3(tmp_path):
    with tarfile.open(get_shared_path("typo3/fileadmin.tar.gz")) as archive:
        archive.extractall(tmp_path)
    header, *lines = get_shared_path("typo3/expected.tsv").read_text().splitlines()
    columns = header.split("\t")
    typo3_rows = [dict(zip(columns, line.split("\t"), strict=True)) for line in lines]

    # For these files, the indexer's values are more precise than TYPO3's.
    empty_file_fields = {"mime_type": "inode/x-empty", "type": "0"}
    overrides = {
        "/empty": empty_file_fields,
        "/empty.jpg": empty_file_fields,
        "/empty.txt": empty_file_fields,
        "/docs/semicolon.csv": {"mime_type": "text/csv"},
        "/web/style.css": {"mime_type": "text/css"},
        "/web/script.js": {"mime_type": "text/javascript"},
        "/docs/a4.pdf": {"width": "595", "height": "842"},
        "/svg/percent.svg": {"width": "640", "height": "480"},
        "/images/plain.bmp": {"mime_type": "image/bmp"},
    }
    for identifier in "/images/lossless.webp", "/images/lossy.webp", "/png-without-extension":
        with Image.open(f"fileadmin{identifier}") as image:
            overrides[identifier] = {"width": str(image.width), "height": str(image.height)}

    expected = {row["identifier"]: row | overrides.get(row["identifier"], {}) for row in typo3_rows}
    actual = {
        identifier: {column: record[column] for column in columns}
        for identifier, record in parse_index(run_indexer("--typo3", "fileadmin")).items()
    }
    assert actual == expected


def test_large_page_content_of_a_pdf_is_not_read():
    read_sizes = []

    class RecordingFile(io.BytesIO):
        def read(self, size):
            read_sizes.append(size)
            return super().read(size)

    stream = "0 0 m 9 9 l S\n" * 10_000
    pdf = build_pdf("/MediaBox [0 0 30 20] /Contents 5 0 R", stream=stream)
    assert read_media_box_size(RecordingFile(pdf.encode())) == (30, 20)
    assert sum(read_sizes) < len(stream)
