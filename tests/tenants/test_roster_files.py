"""Rosters as spreadsheets, learning platforms and people write them."""

import pytest

from tenants.specs.rosters import read_roster
from turnwell.csv_text import decode_roster
from turnwell.errors import Invalid

CLASS = ["ada@uni.example", "bo@uni.example"]


def read(content):
    return read_roster(decode_roster(content if isinstance(content, bytes) else content.encode()))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffE-mail\r\nADA@Uni.Example \r\n\r\n bo@uni.example\r\n",
        "mail\rada@uni.example\rbo@uni.example",
        "Name\tEmail Address\r\nAda\tada@uni.example\r\nBo\tbo@uni.example\r\n".encode("utf-16"),
        "Nom;Adresse e-mail\nLovelace, Adé;ada@uni.example\xa0\n;\nBø;bo@uni.example\n".encode("cp1252"),
        "Имя;email\nЮля;ada@uni.example\nЯш;bo@uni.example\n".encode("cp1251"),
        "sep=;\nname;email\nAda;ada@uni.example\nBo;bo@uni.example\n",
        "Email list, CS 101, spring\nBy prof@uni.example\n\nname;email\nAda;ada@uni.example\nBo;bo@uni.example\n",
        'name,email,,\n"Ada\nL.","Ada <ada@uni.example>",,\nBo,mailto:bo@uni.example,,\n',
        "First name,Last name,ID number,Email address,Groups\nAda,L,1,ada@uni.example,\nBo,B,2,bo@uni.example,x\n",
        "Student,ID,SIS Login ID,Section,Quiz 1\n,,,,Manual Posting\n    Points Possible,,,,10\n"
        '"L, Ada",1,ada@uni.example,A,9\n"B, Bo",2,bo@uni.example,A,8\n"Student, Test",3,5f0c,A,\n',
        '"Last Name"\t"Username"\t"Student ID"\n"L"\t"ada@uni.example"\t"1"\n"B"\t"bo@uni.example"\t"2"\n',
        "Username,Student Email\nada,ada@uni.example\nbo,bo@uni.example\n",
        "Advisor email,Email\nprof@uni.example,ada@uni.example\nprof@uni.example,bo@uni.example\n",
        "email\nada@uni.example\nemail\nbo@uni.example\n",
        "ada@uni.example,\n\u200bbo@uni.example;\n",
        "ada@uni.example, bo@uni.example",
        '"Lovelace, Ada" <ada@uni.example>; B, Bo <bo@uni.example>',
        'Lovelace, Ada <ada@uni.example>\n"bo@uni.example" <bo@uni.example>\n',
    ],
)
def test_a_roster_reads_like_a_clean_one(content):
    roster = read(content)
    assert ([row.email for row in roster.rows], roster.problems) == (CLASS, [])


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ('sep=,\nTitle\n\nname,email\n"A\nB",ada@uni.example\nBo,\n\nCy,cy@uni\n', [5, 7]),
        ("name,email\nAda,no email\nBo,bo@uni.example\n", [2]),
        ("ada.mail.example\nbo@uni.example\n", [1]),
        ("ada@uni.example,viewer\nbo@uni.example,viewer\n", [1, 2]),
        ("ada@uni.example,ada@home.example\nbo@uni.example,bo@home.example\n", [1, 2]),
        ("email\nada@uni.example,viewer\n", [2]),
        ("email,name\nada@uni.example,Ada,viewer\n", [2]),
        ("ada@uni.example\nemail\nbo@uni.example\n", [1]),
        ("email\nada lovelace@uni.example\nbø@uni.example\n", [2, 3]),
    ],
)
def test_bad_rows_have_the_numbers_that_the_spreadsheet_shows(content, numbers):
    assert [problem.number for problem in read(content).problems] == numbers


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"PK\x03\x04\x14\x00", "Save it as CSV"),
        ("email\na@uni.example".encode("utf-16-le"), "not a text file"),
        ("email,role\n", "names nobody"),
        ("email,roel\nada@uni.example,viewer\n", "meant to be `role`"),
        ("School email,Home email\nada@uni.example,ada@home.example\n", "hold different addresses"),
        ('name,email\nAda,ada@uni.example\n"Bo,bo@uni.example\n', "Row 3: this is not CSV"),
        pytest.param("a@b.example\n" * 10_001, "up to 5,000 people", id="too long"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, words):
    with pytest.raises(Invalid, match=words):
        read(content)
