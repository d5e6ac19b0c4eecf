import pytest
import skimage.data
from PIL import Image


@pytest.fixture(scope="session")
def pictures(tmp_path_factory, photo):
    """Mixed sizes, one of them smaller than a crop, with grey and alpha among them."""
    folder = tmp_path_factory.mktemp("pictures")
    Image.fromarray(photo[100:300, 150:420]).save(folder / "cup.jpg")
    Image.fromarray(photo[200:230, 300:340]).save(folder / "small.png")
    Image.fromarray(skimage.data.camera()[60:260, 150:330]).save(folder / "grey.png")
    Image.fromarray(skimage.data.chelsea()[80:280, 100:380]).convert("RGBA").save(folder / "cat.tif")
    Image.fromarray(skimage.data.astronaut()[:256, 100:356]).save(folder / "face.webp")
    return folder
