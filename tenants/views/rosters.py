"""The page that imports a roster. It shows what the import would do, and saves only when that is confirmed."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from core.http.form_fields import TextField
from tenants.auth.callers import principal_of
from tenants.services.rosters import import_roster
from tenants.specs.members import MAX_MEMBERS
from tenants.specs.rosters import RosterSpec
from tenants.views.forms import handle_form
from tenants.views.members import GrantForm
from turnwell.csv_text import MAX_ROSTER_BYTES, decode_roster
from turnwell.errors import Invalid

_MAX_ROWS_SHOWN = 200


class RosterForm(GrantForm):
    field_order = ["scope", "file", "roster", "role", "until"]

    file = TextField(
        "A CSV file",
        f"With a column for the email address, and perhaps one for the role. Up to {MAX_MEMBERS:,} people and "
        f"{MAX_ROSTER_BYTES // 2**20} MiB.",
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xls,text/*"}),
    )
    roster = TextField(
        "Or paste it",
        "Rows from a spreadsheet, or one address to a line. A chosen file replaces this.",
        code=True,
        strip=False,  # empty rows count in the rows' numbers
        widget=forms.Textarea({"rows": 8}),
    )
    until = TextField("Until", "The roles end at the start of that day, in UTC.", example="no end")

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        self.fields["role"].help_text = "For the rows that name none, or say student."
        scopes = self.fields["scope"].widget
        scopes.choices = [choice for choice in scopes.choices if not choice[0].startswith("site:")]
        self._file_problem = ""
        upload = request.FILES.get("file")
        if upload:
            # The text takes the file's place, so that the form still has it after an error or a preview.
            data = request.POST.copy()
            try:
                data["roster"] = decode_roster(upload.read(MAX_ROSTER_BYTES + 1))
            except Invalid as invalid:
                self._file_problem = invalid.without_paths
            self.data = data

    def clean(self) -> None:
        if self._file_problem:
            self.add_error("file", self._file_problem)

    def document(self) -> dict[str, Any]:
        document = super().document()
        del document["file"]
        return document | {"roster": document["roster"] or ""}


def import_roster_page(request: HttpRequest) -> HttpResponse:
    form = RosterForm(request)
    step = request.POST.get("step")

    def save(document: dict[str, Any]) -> HttpResponse:
        imported = import_roster(principal_of(request), RosterSpec.parse(document), dry_run=step != "import")
        if not imported.dry_run:
            messages.success(request, " ".join([imported.summary, *imported.notes]))
            return redirect(imported.scope.url)
        context = {
            "imported": imported,
            "rows": sorted(imported.rows, key=lambda row: not row.note)[:_MAX_ROWS_SHOWN],
            "fields": [(field.name, field.value() or "") for field in form if field.name != "file"],
        }
        return render(request, "tenants/roster_preview.html", context)

    context = {"title": "Import a roster", "back": reverse("organisation")}
    if step == "change":
        return render(request, "tenants/roster.html", {"form": form, **context})
    return handle_form(request, form, save, "tenants/roster.html", **context)
