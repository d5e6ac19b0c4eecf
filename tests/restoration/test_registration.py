import cv2
import numpy as np
import pytest
import torch

from unsmear.restoration.registration import moved_planes


@pytest.mark.parametrize("start", [(0, 0), (1, 1), (3.25, -2.5), (-0.75, 7.125), (60.5, -40.25)])
@pytest.mark.parametrize("shape", [None, (17, 20), (1, 1)])
def test_a_shift_agrees_with_opencvs_bicubic_warp(start, shape):
    image, flags = torch.rand(2, 20, 23), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    shift, size = np.column_stack([np.eye(2), start]), (shape or (20, 23))[::-1]
    expected = [cv2.warpAffine(plane, shift, size, None, flags, cv2.BORDER_REPLICATE) for plane in image.numpy()]
    np.testing.assert_allclose(moved_planes(image, np.array(start), shape), expected, atol=1e-5)
