"""The page on which a person tries a file. Nothing is stored."""

from starlette.datastructures import UploadFile
from starlette.responses import Response

from tallybook.errors import UsageError
from tallybook.service.whatif.review import try_upload
from tallybook.ui.console.pages.delivery import file_view
from tallybook.ui.console.visit import LARGEST_UPLOAD, Visit, action, page


def form(visit: Visit) -> Response:
    visit.project.named(visit.path["name"])
    return visit.render("try.html", found=None, largest=LARGEST_UPLOAD)


def result(visit: Visit) -> Response:
    upload = visit.form.get("file")
    if not (isinstance(upload, UploadFile) and upload.filename):
        raise UsageError("Choose a file to try.")
    name = str(visit.form.get("name", "")).strip() or upload.filename
    found, file = try_upload(visit.project, visit.stores, visit.path["name"], name, upload.file)
    return visit.render("try.html", found=found, largest=LARGEST_UPLOAD, **file_view(visit, file))


ROUTES = [page("/sources/{name}/try", form), action("/sources/{name}/try", result, upload=True)]
