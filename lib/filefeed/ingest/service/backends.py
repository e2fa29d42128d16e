"""Creates the repository backend that the settings select."""

from typing import TYPE_CHECKING

from filefeed.core.errors import FatalError
from filefeed.ingest.model.input_file import InputFile
from filefeed.ingest.repository.base import Repository
from filefeed.ingest.repository.ocfl.repository import OcflRepository
from filefeed.ingest.routing.failed_files import FailedPidList, choose_failed_path
from filefeed.ingest.settings import Settings

if TYPE_CHECKING:
    from filefeed.ingest.repository.doms.repository import DomsRepository


def open_repository(settings: Settings) -> Repository:
    """Return the DOMS backend if `settings.wsdl_url` is set, and otherwise the OCFL backend."""
    if settings.wsdl_url:
        return open_doms_repository(settings)
    return OcflRepository(settings.directories)


def open_doms_repository(settings: Settings) -> DomsRepository:
    """Return the DOMS backend. Its SOAP library is optional and slow to import."""
    try:
        from filefeed.ingest.repository.doms.repository import DomsRepository
    except ModuleNotFoundError as error:
        raise FatalError(f"DOMS requires the module {error.name}: install filefeed[doms]") from None

    def get_pid_list(file: InputFile) -> FailedPidList:
        return FailedPidList(choose_failed_path(file, settings.directories.failed))

    return DomsRepository(settings, get_pid_list)
