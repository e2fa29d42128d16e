"""Which XML files are valid, which objects they produce, and when two are equivalent."""

import os
import random
import re
import shutil
import socket
from pathlib import Path

import pytest
from lxml import etree

from filefeed.ingest.errors import IncompleteInputError, InvalidInputError
from filefeed.ingest.model.xml import is_equivalent_xml
from filefeed.ingest.parser.documents import parse_document
from filefeed.ingest.parser.trees import load_schema
from support.files import get_shared_path, write_file
from support.process import run_command
from support.programmes import (
    EXAMPLE_TITLE,
    EXAMPLE_URLS,
    EXAMPLE_XML,
    OMIT,
    PBCORE_NAMESPACE,
    change_namespace_prefix,
    make_collection,
    make_document,
    make_programme,
    number_files,
    remove_match,
)
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    OVERWRITE,
    add_hot_files,
    count_valid_objects,
    get_statuses,
    get_values,
    list_names,
    run_failing_ingest,
    run_ingest,
    run_once,
    show_object,
)

ENCODINGS = ["UTF-8", "UTF-16", "UTF-32BE", "ISO-8859-1", "windows-1252", "IBM850", "GB18030"]
DOCUMENT_XML = make_document("a")
ERROR_PREFIXES_BY_CONTENT = {
    "<html/>": "line 1: found the root element html",
    DOCUMENT_XML.replace(PBCORE_NAMESPACE, "urn:x"): "line 1: found the root element {urn:x}",
    EXAMPLE_XML.replace("<program ", '<program xmlns="urn:x" '): (
        "line 5: found the root element {urn:x}program"
    ),
    EXAMPLE_XML.replace("ritzau_original/0", "other/0"): "line 43: found {http",
    EXAMPLE_XML.replace("<originals>", "<notes/><originals>"): "line 42: found notes",
    EXAMPLE_XML.replace(
        "<originals>", "<originals/><originals>"
    ): "line 42: found a second originals",
    EXAMPLE_XML.replace("</pb:title>", "</pb:titel>"): "line 17: Opening and ending tag mismatch",
    remove_match(EXAMPLE_XML, "<pbcore>.*</pbcore>"): "line 5: no pbcore",
    make_programme(guide=OMIT, meter=OMIT): "line 7: no identifier",
    make_programme(title=" "): "line 7: no title",
    remove_match(EXAMPLE_XML, "<air:timeStart>.*?Start>"): "line 46: no broadcast time: timeStart",
    remove_match(EXAMPLE_XML, "2026-03-01T21.*?01:00"): "line 46: no broadcast time: timeStop",
    remove_match(EXAMPLE_XML, "<air:programB.*Broadcast>"): "line 5: no broadcast time",
    re.sub("2026-03-01T20[^<]*", "null", EXAMPLE_XML): "line 46: timeStart: expected a time",
    make_document(""): "line 1: no identifier",
    make_document("a", ""): "line 1: no title",
    make_collection(): "line 1: the collection contains no",
    make_collection(DOCUMENT_XML, make_document("b", "")): "line 7: no title",
    make_collection(DOCUMENT_XML, make_document("a", "Other")): (
        "line 7: document 1 (line 2) is the same programme with different content"
    ),
    make_collection(DOCUMENT_XML, "\n" * 70000, make_document("")): "line 7000",
    EXAMPLE_XML[:-20]: "line 54: ",
    "": "line 1: the file is empty",
    EXAMPLE_XML.replace("UTF-8", "no-such"): "line 1: Unsupported encoding",
    EXAMPLE_XML.encode("latin-1"): "line 21: Invalid bytes",
}


def encode_xml(xml, encoding):
    """Return `xml` in `encoding`, with an XML declaration that names it."""
    return xml.replace("UTF-8", encoding).encode(encoding)


def test_programme_is_stored_as_object_with_datastreams():
    (result,) = run_once({"a.xml": EXAMPLE_XML})
    pid = "uuid:2d93b691-c7e0-59de-b22a-46ce354de196"  # Existing repositories depend on this value.
    assert result == {
        "file": "a.xml",
        "status": "ingested",
        "pid": pid,
        "title": EXAMPLE_TITLE,
        "error": None,
    }
    details = show_object(pid)
    assert details["identifiers"] == [
        {"source": "id", "value": "guide-0001"},
        {"source": "tvmeter", "value": "meter-0001   The Keeper's Light"},
    ]
    assert get_values(details["relations"], "object") == EXAMPLE_URLS
    root_tags = {
        name: etree.QName(etree.fromstring(xml.encode())).localname
        for name, xml in details["datastreams"].items()
    }
    assert root_tags == {
        "PBCORE": "PBCoreDescriptionDocument",
        "RITZAU_ORIGINAL": "ritzau_original",
        "GALLUP_ORIGINAL": "gallup_original",
        "PROGRAM_BROADCAST": "programBroadcast",
    }
    stored_pbcore = Path(details["path"], "v1/content/PBCORE.xml").read_text()
    assert stored_pbcore == details["datastreams"]["PBCORE"]
    assert list_names(HOT_DIRECTORY) == []
    assert (COLD_DIRECTORY / "a.xml").read_text() == EXAMPLE_XML
    assert count_valid_objects() == 1


def test_real_programme_and_its_variants():
    directory = get_shared_path("radio-tv/programmes")
    statuses_by_suffix = {
        "": "ingested",
        "-changedPrefix": "unchanged",
        "-unimportantWhitespace": "unchanged",
        "-importantWhitespace": "failed",
        "-changedNamespace": "failed",
    }
    paths = [directory / f"2012-11-15_09-40-00_dr1{suffix}.xml" for suffix in statuses_by_suffix]
    args = "-s", get_shared_path("radio-tv/schema/exportedRadioTVProgram.xsd")
    results = run_once({path.name: path.read_bytes() for path in paths}, *args, expected_status=1)
    assert get_statuses(results) == list(statuses_by_suffix.values())
    assert results[0]["title"] == "Olivers tvist"
    assert results[0]["pid"] in results[3]["error"]
    assert results[4]["error"].startswith("line 4: found {http://www.pbcore.org/")
    assert get_statuses(run_once({"example.xml": EXAMPLE_XML}, *args)) == ["ingested"]
    assert count_valid_objects() == 2


def test_official_pbcore_examples():
    shutil.copytree(get_shared_path("pbcore2"), HOT_DIRECTORY)
    results = run_ingest("--once", "-s", HOT_DIRECTORY / "pbcore-2.1.xsd")
    results_by_name = {result["file"]: result for result in results}
    assert results_by_name["simple_instantiation_record.xml"]["title"] == "MCU_v0123_01"
    assert set(get_statuses(results_by_name.values())) == {"ingested"}
    assert len(results_by_name["pbcore_collection.xml"]["programmes"]) == 27
    assert len(run_ingest("--list")) == 31
    assert count_valid_objects() == 34  # with the three collection files


def test_invalid_file_fails_with_line_number_and_cause():
    results = run_once(
        number_files(ERROR_PREFIXES_BY_CONTENT), "-f", 0, "--settle=0", expected_status=1
    )
    failed_files = {
        path.name: path.read_text() for path in FAILED_DIRECTORY.iterdir() if path.suffix != ".xml"
    }
    for result, expected_prefix in zip(results, ERROR_PREFIXES_BY_CONTENT.values(), strict=True):
        assert result["error"].startswith(expected_prefix)
        assert failed_files[f"{result['file']}.error"] == f"{result['error']}\n"
        assert failed_files[f"{result['file']}.failedPIDs"] == ""
    assert list_names(HOT_DIRECTORY) == []
    assert list_names(COLD_DIRECTORY) == []
    assert len(list_names(FAILED_DIRECTORY)) == 3 * len(ERROR_PREFIXES_BY_CONTENT)
    assert count_valid_objects() == 0


def test_equivalent_files_are_unchanged():
    doctype = f'<!DOCTYPE program [<!ENTITY t "{EXAMPLE_TITLE}">]>'
    variants = [
        *(encode_xml(EXAMPLE_XML, encoding) for encoding in ENCODINGS),
        "\ufeff" + EXAMPLE_XML,
        EXAMPLE_XML.replace("\n", "\r\n"),
        re.sub(r">\s+<", "><", EXAMPLE_XML),
        change_namespace_prefix(EXAMPLE_XML),
        make_programme(title="\n Fyret<!-- a comment --> p&#229; <![CDATA[øen]]>\t"),
        EXAMPLE_XML.replace(">guide", "> gu<!-- -->ide").replace(">https", ">\n https"),
        make_programme(title="&t;").replace("?>", f"?>{doctype}"),
    ]
    results = run_once(number_files(variants))
    assert get_statuses(results) == ["ingested"] + ["unchanged"] * (len(variants) - 1)
    assert set(get_values(results, "title")) == {EXAMPLE_TITLE}


def test_identifier_source_and_title_type_are_case_insensitive():
    (first_result,) = run_once({"a.xml": EXAMPLE_XML})
    xml = make_programme(meter=2).replace(">id<", ">ID<").replace(">titel<", ">Titel<")
    (second_result,) = run_once({"a.xml": xml}, *OVERWRITE)
    assert second_result["pid"] == first_result["pid"]


def test_different_files_fail_without_overwrite():
    variants = [
        make_programme(title="Fyret  på øen"),
        make_programme(title=f"{EXAMPLE_TITLE}\xa0"),
        make_programme(meter=2),
        EXAMPLE_XML.replace("21.ts", "22.ts"),
        EXAMPLE_XML.replace("<pb:description>", '<pb:description lang="en">'),
        remove_match(EXAMPLE_XML, "<ritzau:.*?/ritzau:ritzau_original>"),
        EXAMPLE_XML.replace("<gallup:g", "<gallup:tvmeterProgram/><gallup:g"),
        EXAMPLE_XML.replace("<fileUrl>", '<fileUrl md5="a">'),
    ]
    pid = run_once({"a.xml": EXAMPLE_XML})[0]["pid"]
    results = run_once(number_files(variants), expected_status=1)
    expected_error = (
        f"line 7: already stored as {pid} with different content, and OVERWRITE is false"
    )
    assert get_values(results, "error") == [expected_error] * len(variants)
    run_ingest(*OVERWRITE, FAILED_DIRECTORY / "6.xml")
    assert "audience meter" in show_object(pid)["datastreams"]["GALLUP_LEGACY"]


@pytest.mark.parametrize(
    ("first_xml", "second_xml", "is_equivalent"),
    [
        ("<a x='1' y='2'/>", '<a y="2" x="1"></a>', True),
        ("<a><b/><c/></a>", "<a><b><c/></b></a>", False),
        ("<a><b/></a>", "<a><b/><c/></a>", False),
        ("<a><b/></a>", "<a><b/><?p?></a>", False),
        ("<a><b/>x</a>", "<a><b>x</b></a>", False),
        ("<a><?p x?></a>", "<a><?q x?></a>", False),
        ("<?p x?><a/>", "<a/><!-- -->", True),
        ("<a><a/></a>", "<a/>", False),
        ("<!DOCTYPE a [<!ENTITY e '<b/>'>]><a>&e;&e;</a>", "<a><b/><b/></a>", True),
        ("<a XSI xmlns:p='u' i:type='p:t'/>", "<a XSI xmlns:q='u' i:type='q:t'/>", True),
        ("<a XSI xmlns:p='u' i:type='p:t'/>", "<a XSI xmlns:p='v' i:type='p:t'/>", False),
    ],
)
def test_xml_equivalence(first_xml, second_xml, is_equivalent):
    declaration = "xmlns:i='http://www.w3.org/2001/XMLSchema-instance'"
    documents = (xml.replace("XSI", declaration).encode() for xml in (first_xml, second_xml))
    assert is_equivalent_xml(*documents) == is_equivalent


def test_collection_is_stored_completely_or_not_at_all():
    xml = make_collection(DOCUMENT_XML, make_document("a", source="other"), DOCUMENT_XML)
    (result,) = run_once({"a.xml": xml})
    assert result["status"] == "ingested"
    assert result["pid"] is None
    assert result["title"] == "Coast"
    assert len(set(get_values(result["programmes"], "pid"))) == 2

    changed_files = {"b.xml": make_collection(make_document("new"), make_document("a", "Other"))}
    (result,) = run_once(changed_files, expected_status=1)
    assert result["error"].startswith("line 7: already stored")
    assert count_valid_objects() == 3  # with the collection file

    (result,) = run_once(changed_files, *OVERWRITE)
    assert result["status"] == "updated"
    assert get_statuses(result["programmes"]) == ["ingested", "updated"]


def test_check_names_every_error_of_collection():
    documents = make_document(""), DOCUMENT_XML, make_document("b", ""), make_document("a", "Other")
    write_file("a.xml", make_collection(*documents, "<other/>"))
    stderr = run_failing_ingest("--check", "a.xml", expected_status=1)
    assert re.findall(r"^rtv-ingest: a.xml: line (\d+)", stderr, re.MULTILINE) == [
        "2",
        "12",
        "17",
        "22",
    ]


def test_check_names_every_schema_error_of_collection():
    documents = (make_document(name).replace("<pbcoreDescription/>", "") for name in "ab")
    write_file("a.xml", make_collection(*documents))
    schema_path = get_shared_path("pbcore2/pbcore-2.1.xsd")
    (result,) = run_ingest("--check", "-s", schema_path, "a.xml", expected_status=1)
    assert re.findall(r"^line (\d+)", result["error"], re.MULTILINE) == ["2", "7"]


def test_namespace_declarations_of_collection_are_limited():
    declarations = "".join(f' xmlns:p{number}="urn:{"x" * 2000}{number}"' for number in range(1000))
    xml = make_collection(*map(make_document, range(1000)))
    add_hot_files({"a.xml": xml.replace(" collectionTitle", f"{declarations} collectionTitle")})
    process = run_command("prlimit", "--as=500000000", "rtv-ingest", "--once", expected_status=1)
    assert "but the limit is 8,192" in process.stderr


def make_large_record(title, element_count=50_000):
    """Return a record of over 1 MiB, with fields before and after nested and flat elements."""
    subjects = "<pbcoreSubject source='ø'>x</pbcoreSubject>" * element_count
    filling = f"<pbcorePart>{subjects}</pbcorePart>{subjects}"
    last_identifier = '<pbcoreIdentifier source="last">z</pbcoreIdentifier>'
    return make_document("a", title).replace("<pbcoreDescription/>", filling + last_identifier)


@pytest.mark.parametrize("encoding", ["UTF-8", "utf-8-sig", "UTF-16", "ISO-8859-1"])
def test_large_record_is_parsed_like_small_one(encoding):
    declaration = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>'
    xml = make_large_record("Fyret på <b>øen</b>")
    (programme,) = parse_document((declaration + xml).encode(encoding)).programmes
    assert programme.title == "Fyret på øen"
    assert programme.identifiers == [("archive", "a"), ("last", "z")]
    assert is_equivalent_xml(programme.datastreams["PBCORE"].decode().encode(), xml.encode())


def test_large_record_is_validated():
    schema = load_schema(bytes(get_shared_path("pbcore2/pbcore-2.1.xsd")))
    descriptions = "<pbcoreDescription/>" * 100_000
    xml = DOCUMENT_XML.replace("<pbcoreDescription/>", descriptions)
    assert parse_document(xml.encode(), schema).programmes[0].title == "Harbour"
    with pytest.raises(InvalidInputError, match=r"^line 5: .*other"):
        parse_document(
            xml.replace("</pbcoreDescriptionD", "<other/></pbcoreDescriptionD").encode(), schema
        )
    with pytest.raises(IncompleteInputError):
        parse_document(xml[:-99].encode(), schema)


def test_large_record_is_stored_and_updated_in_little_memory():
    """The tree of each 26 MB record would take over 300 MB."""
    add_hot_files(number_files(make_large_record(title, 300_000) for title in ("One", "Two")))
    run_command("prlimit", "--as=300000000", "rtv-ingest", "--once", "-n", 1, *OVERWRITE)
    assert show_object("z")["title"] == "Two"


def test_large_collection_is_stored():
    document_count = 1100  # above the 1024 identifiers that are locked individually
    (result,) = run_once({"a.xml": make_collection(*map(make_document, range(document_count)))})
    assert len(result["programmes"]) == document_count
    assert len(run_ingest("--list")) == document_count


def test_files_are_validated_against_schema():
    Path("site.xsd").write_text(
        '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="program"><complexType>'
        '<sequence><any processContents="skip" maxOccurs="3"/></sequence></complexType></element>'
        "</schema>"
    )
    files = {
        "invalid.xml": EXAMPLE_XML,
        "valid.xml": remove_match(EXAMPLE_XML, "<originals>.*</originals>"),
    }
    invalid_result, valid_result = run_once(files, "-s", "site.xsd", expected_status=1)
    expected_prefix = "line 51: Element 'fileUrls': This element is not expected"
    assert invalid_result["error"].startswith(expected_prefix)
    assert valid_result["status"] == "ingested"


def test_invalid_schema_is_rejected():
    Path("site.xsd").write_text(EXAMPLE_XML)
    assert "invalid XML schema" in run_failing_ingest("-s", "site.xsd")


def test_missing_schema_import_is_named():
    Path("site.xsd").write_text(
        '<schema xmlns="http://www.w3.org/2001/XMLSchema" xmlns:o="urn:o"><import '
        'namespace="urn:o" schemaLocation="absent.xsd"/>'
        '<element name="program" type="o:program"/></schema>'
    )
    assert "absent.xsd" in run_failing_ingest("-s", "site.xsd")


def test_external_entities_and_dtds_are_not_loaded():
    os.mkfifo("fifo")  # Opening it would block until the test times out.
    with socket.create_server(("127.0.0.1", 0)) as server:
        documents = []
        for url in Path("fifo").resolve().as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/":
            documents += [
                f'<!DOCTYPE x [<!ENTITY e SYSTEM "{url}">]>{make_document("a", "&e;")}',
                f'<!DOCTYPE x [<!ENTITY % e SYSTEM "{url}"> %e;]>{make_document("a", "&x;")}',
                f'<!DOCTYPE x SYSTEM "{url}">{DOCUMENT_XML}',
            ]
        results = run_once(number_files(documents), "--settle=0", expected_status=1)
        expected = ["failed", "failed", "ingested", "failed", "failed", "unchanged"]
        assert get_statuses(results) == expected
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_entity_expansion_depth_and_size_are_limited():
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))
    doctype = f'<!DOCTYPE x [<!ENTITY e0 "text">{entities}]>'
    files = {
        "expansion.xml": doctype + make_document("a", "&e12;"),
        "deep.xml": DOCUMENT_XML.replace("<pbcoreDescription/>", "<a>" * 9999 + "</a>" * 9999),
        "long_text.xml": DOCUMENT_XML.replace("<pbcoreDescription/>", f"<a>{'x' * 11_000_000}</a>"),
    }
    add_hot_files(files)
    with open(HOT_DIRECTORY / "sparse.xml", "wb") as sparse_file:
        sparse_file.truncate(1 << 40)
    process = run_command("prlimit", "--as=1000000000", "rtv-ingest", "--once", expected_status=1)
    for expected_message in "amplification", "Excessive depth", "MAXSIZE is 67,108,864":
        assert expected_message in process.stderr
    assert list_names(COLD_DIRECTORY) == ["long_text.xml"]


def test_max_size_option_sets_size_limit():
    (result,) = run_once({"a.xml": EXAMPLE_XML}, "--max-size=1k", expected_status=1)
    assert "MAXSIZE is 1,024" in result["error"]


@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-8-sig"])
def test_every_prefix_of_valid_file_is_classified_as_incomplete(encoding):
    """A writer that preallocates the file leaves NUL bytes after the prefix."""
    title = "<?pi x?><!-- ø --><![CDATA[<]]>&#229;&amp;&e;<b a='ø&lt;'/>"
    prolog = '<?xml version="1.0" encoding="UTF-8"?>\r\n<!DOCTYPE x [<!ENTITY e "ø">]>'
    xml = prolog + make_document("a", title).strip()
    data = xml.encode(encoding) if encoding == "utf-8-sig" else encode_xml(xml, encoding)
    assert parse_document(data).programmes[0].title == "<å&ø"
    for length in range(len(data)):
        for partial_data in data[:length], data[:length].ljust(len(data), b"\0"):
            if partial_data != data:
                with pytest.raises(IncompleteInputError):
                    parse_document(partial_data)


def mutate_xml(xml, rng):
    """Return `xml` with one to three random insertions or replacements of tokens."""
    tokens = re.split("(<[^>]*>)", xml)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(tokens))
        new_token = rng.choice([*tokens, "<!-- -->", "<?p?>", "<x/>", "\0", "&", ""])
        tokens[index : index + rng.choice([0, 0, 1, 3])] = [new_token]
    return "".join(tokens)


def test_mutated_file_is_parsed_or_rejected_with_line_number():
    rng = random.Random(1)
    originals = [EXAMPLE_XML, make_collection(DOCUMENT_XML, make_document("b"))]
    parsed_count = 0
    error_messages = []
    for _ in range(3000):
        try:
            programmes = parse_document(mutate_xml(rng.choice(originals), rng).encode()).programmes
        except InvalidInputError as error:
            error_messages.append(str(error))
            continue
        assert programmes
        parsed_count += len(programmes)
        for programme in programmes:
            assert programme.title
            assert programme.identifiers[0].value
            assert all(
                is_equivalent_xml(data, data + b" ") for data in programme.datastreams.values()
            )
    for message in error_messages:
        assert re.match(r"line \d+: .", message)
    assert parsed_count > 300
